"""Writes kiln.csv and kiln_targets.csv beside itself: invented firings of ceramic tiles.

The kiln has run at 1,000 to 1,150 °C. Most targets lie there too, and the rest at 1,220 and over.
"""

from pathlib import Path

import numpy as np
import pandas as pd

rng = np.random.default_rng(0)


def firings(count, coolest, hottest):
    return pd.DataFrame(
        {
            "temperature": rng.integers(coolest, hottest + 1, count),
            "hours": rng.uniform(2, 12, count).round(1),
            "moisture": rng.uniform(4, 9, count).round(1),
            "clay": rng.choice(["ball", "kaolin"], count),
        }
    )


data = firings(60, 1000, 1150)
heat = (data.temperature - 1080) / 40 + np.log(data.hours / 6)
strength = 30 + 12 * np.tanh(heat) + 3 * np.sin(1.5 * data.moisture) + 4 * (data.clay == "kaolin")
data["strength"] = (strength + rng.normal(0, 0.6, len(data))).round(1)
targets = pd.concat([firings(20, 1000, 1150), firings(10, 1220, 1280)])

data.to_csv(Path(__file__).with_name("kiln.csv"), index=False)
targets.to_csv(Path(__file__).with_name("kiln_targets.csv"), index=False)

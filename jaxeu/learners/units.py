"""Standardises a task for an estimator whose prior is of unit scale, and takes its answer back."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from jaxeu.core.base import checks
from jaxeu.core.measures.laws import Normal
from jaxeu.learners.task import Task


class Units(NamedTuple):
    x_centre: Any = 0.0
    x_unit: float = 1.0  # one for all the columns, so that a rarely used one is not magnified
    y_centre: float = 0.0
    y_unit: float = 1.0

    @classmethod
    def of(cls, task: Task, input_scale: float | None, output_scale: float | None) -> "Units":
        """In which the inputs have the std ``input_scale``, and a unit is ``output_scale`` stds of
        real labels. None leaves them as they are."""
        units = cls()
        if input_scale is not None:
            std = float(np.sqrt(np.var(task.x, 0).mean())) or 1.0
            unit = std / float(checks.positive(input_scale, "input_scale"))
            units = units._replace(x_centre=np.mean(task.x, 0), x_unit=unit)
        if output_scale is not None and not task.classes:
            unit = (np.std(task.y) or 1.0) * checks.positive(output_scale, "output_scale")
            units = units._replace(y_centre=float(np.mean(task.y)), y_unit=float(unit))
        return units

    def task(self, task: Task) -> Task:
        x, queries = ((each - self.x_centre) / self.x_unit for each in (task.x, task.queries))
        if task.classes:
            return replace(task, x=x, queries=queries)
        noise = task.noise_variance and task.noise_variance / self.y_unit**2
        y = (task.y - self.y_centre) / self.y_unit
        return replace(task, x=x, queries=queries, y=y, noise_variance=noise)

    def law(self, law: Any) -> Any:
        if not isinstance(law, Normal) or (self.y_centre, self.y_unit) == (0, 1):
            return law
        mean, std = np.float64(law.mean), np.float64(law.std)
        return Normal(self.y_centre + self.y_unit * mean, self.y_unit * std)

"""Lists the tests that no stage ran, by reason. The arguments are pytest's JUnit reports."""

import sys
from collections import Counter
from xml.etree import ElementTree


def not_run(reports: list[str]) -> Counter[tuple[str, str]]:
    """How many tests were skipped wherever they were selected, by module and reason."""
    ran, reasons = set(), {}
    for report in reports:
        for case in ElementTree.parse(report).iter("testcase"):
            test = case.attrib["classname"], case.attrib["name"]
            if (skipped := case.find("skipped")) is None:
                ran.add(test)
            else:
                reasons[test] = skipped.attrib["message"]
    return Counter(
        (module or name, reason)  # a module that is skipped whole has only a name
        for (module, name), reason in reasons.items()
        if (module, name) not in ran
    )


if __name__ == "__main__":
    counts = not_run(sys.argv[1:])
    for (module, reason), count in sorted(counts.items()):
        print(f"NOT RUN  {count} in {module}: {reason}")
    if not counts:
        print("No test was skipped in every stage.")

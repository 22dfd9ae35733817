#!/usr/bin/env python3
"""Times our joins beside stock DataFusion, DuckDB and Polars, and checks that the
answers agree. docs/benchmarks.md gives the method."""

import sys
from argparse import Namespace

from comparison import chart, options, report, summary
from comparison.engines import ComparisonError
from comparison.results import Results
from comparison.suites import SUITES

RESULTS_FILE, REPORT_FILE, CHART_FILE = "results.json", "report.md", "comparison.svg"


def run_queries(chosen: Namespace, results: Results) -> bool:
    """Returns whether every engine gave the right rows."""
    try:
        # Only this needs DuckDB and Polars.
        from comparison.runner import Runner
    except ModuleNotFoundError as error:
        hint = "run `pip install -r benches/requirements.txt`"
        raise ComparisonError(f"{error.name} is not installed; {hint}") from error

    runner, all_right = Runner(chosen, results), True
    for result in runner.run():
        results.add(result)
        all_right &= not result.measurement.faults
        print(report.progress_line(result, SUITES[result.suite].engines), flush=True)
    if runner.left:
        print(f"{runner.left} queries are left; go on with --resume.")
    return all_right


def write_report(chosen: Namespace, results: Results) -> None:
    sections = summary.sections(results.by_key.values())
    if not sections:
        raise ComparisonError(f"{chosen.out} holds no results")
    report_file, chart_file = chosen.out / REPORT_FILE, chosen.out / CHART_FILE
    report_file.write_text(report.markdown(sections, CHART_FILE), encoding="utf-8")
    chart_file.write_text(chart.svg(sections), encoding="utf-8")
    print(f"\n{report.overview(sections)}\n\nWrote {report_file} and {chart_file}.")


def main() -> int:
    chosen = options.parse(__doc__)
    try:
        chosen.out.mkdir(parents=True, exist_ok=True)
        results = Results(chosen.out / RESULTS_FILE)
        all_right = chosen.report_only or run_queries(chosen, results)
        if not chosen.data_only:
            write_report(chosen, results)
    except (ComparisonError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Interrupted; go on with --resume.", file=sys.stderr)
        return 130
    return 0 if all_right else 1


if __name__ == "__main__":
    sys.exit(main())

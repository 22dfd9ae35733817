"""Tests of the checks and the arithmetic. They need neither the peers nor a build."""

import math
import tempfile
import unittest
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path
from xml.etree import ElementTree

from . import answers, chart, report, summary
from .answers import Cell, Row
from .engines import ComparisonError, QueryError, Run, Unfinished
from .measure import measure
from .results import Measurement, Result, Results
from .suites import DUCKDB, OURS, STOCK


class Answers(unittest.TestCase):
    def test_order_scale_and_rounding_are_no_difference(self) -> None:
        stock: list[Row] = [("a", "1.50", "0.666666"), ("b", "2.00", None)]
        peer: list[Row] = [("b", "2", None), ("a", answers.cell(Decimal("1.5")), 2 / 3)]
        self.assertIsNone(answers.difference_in_rows(peer, stock))
        self.assertIsNotNone(answers.difference_in_order(peer, stock, [0]))
        self.assertIsNone(answers.difference_in_rows([(200 / 3,)], [("66.66660000",)]))
        self.assertIsNone(answers.difference_in_rows([(0.1 + 0.2,)], [(0.3,)]))
        self.assertIsNone(answers.difference_in_rows([(float("nan"),)], [(math.nan,)]))

    def test_values_are(self) -> None:
        pairs: list[tuple[Cell, Cell]] = [
            ("10", "100"),
            ("007", "7"),
            ("9007199254740993", "9007199254740992"),
            ("1.00", "1.01"),
            ("1", 1.5),
            ("1.00", 1.005),
            ("0.666400", 2 / 3),
            ("0.666666", "0.666667"),
            (1.0, 1.000001),
            (None, "None"),
            (None, 0.0),
            ("a", 0.0),
        ]
        for a, b in pairs:
            self.assertIsNotNone(answers.difference_in_rows([(a,)], [(b,)]), (a, b))

    def test_duplicates_are(self) -> None:
        a, b = ("a",), ("b",)
        self.assertIsNotNone(answers.difference_in_rows([a, a, b], [a, b, b]))
        self.assertIsNotNone(answers.difference_in_rows([a, a], [a]))


@dataclass
class Fake:
    """An engine that holds `rows`, takes a second longer each run, and knows LIMIT 1."""

    rows: list[Row] | None
    calls: list["Fake"] = field(default_factory=list, compare=False, repr=False)
    seconds: float = 0

    def run(self, sql: str) -> Run:
        self.calls.append(self)
        self.seconds += 1
        if self.rows is None:
            raise QueryError("broken")
        rows = self.rows[:1] if "LIMIT 1" in sql else self.rows
        return Run(self.seconds, rows, hash_joins=1, sort_columns=[0])


class Measuring(unittest.TestCase):
    def test_engines_take_turns_and_the_first_round_is_not_timed(self) -> None:
        calls: list[Fake] = []
        stock, ours = Fake([("1",)], calls), Fake([("1",)], calls)
        measurement = measure({STOCK: stock, OURS: ours}, "q", runs=2)
        self.assertEqual(measurement.seconds, {STOCK: [2, 3], OURS: [2, 3]})
        self.assertEqual("".join("so"[call is ours] for call in calls), "soosso")

    def test_a_wrong_or_failing_engine_gets_no_time(self) -> None:
        engines = {STOCK: Fake([("1",)]), OURS: Fake([("2",)]), DUCKDB: Fake(None)}
        measurement = measure(engines, "q", runs=1)
        self.assertEqual(list(measurement.seconds), [STOCK])
        self.assertEqual(list(measurement.faults), [OURS, DUCKDB])

    def test_a_known_answer_outranks_stock(self) -> None:
        engines = {STOCK: Fake([("1",)]), OURS: Fake([("2",)])}
        self.assertEqual(list(measure(engines, "q", 1, [("2",)]).faults), [STOCK])

    def test_a_time_out_counts_as_its_limit_and_is_marked(self) -> None:
        class Slow(Fake):
            def run(self, sql: str) -> Run:
                super().run(sql)
                raise Unfinished(20)

        slow = Slow([])
        measurement = measure({STOCK: slow, OURS: Fake([("2",)])}, "q", 3, [("2",)])
        self.assertEqual((measurement.speed(OURS), len(slow.calls)), (10, 1))
        line = Result("everyday", 1, "or_x", "or_x", 0, 22, "a machine", measurement)
        self.assertIn(">20000", report.markdown(summary.sections([line]), "chart.svg"))

    def test_a_limit_may_keep_any_tied_row_but_no_other(self) -> None:
        a, b, c = ("1", "a"), ("1", "b"), ("1", "c")
        engines = {STOCK: Fake([a, b]), OURS: Fake([b, a]), DUCKDB: Fake([c, a])}
        self.assertEqual(list(measure(engines, "q LIMIT 1;\n", 1).faults), [DUCKDB])


def result(number: int, ours: float, has_join: bool = True) -> Result:
    measurement = Measurement(has_join, {STOCK: [1, 1.05], OURS: [ours], DUCKDB: [0.2]})
    name = f"q{number}"
    return Result("tpch", 5, name, name, number, 22, "a machine", measurement)


class Reporting(unittest.TestCase):
    def test_means_cover_joins_and_the_slower_list_covers_all(self) -> None:
        wrong = result(4, 1.09)
        wrong.measurement.faults[DUCKDB] = "other rows"
        sections = summary.sections(
            [result(1, 1.25, has_join=False), result(2, 0.5), result(3, 0.125), wrong]
        )
        text = report.markdown(sections, "chart.svg")
        self.assertIn("| 4 of 22 | 2 | 4.00x | 5.00x | - | 1 of 2 | - |", text)
        self.assertIn("- TPC-H, scale 5, q1: 25% (", text)
        self.assertNotIn("q4: 9%", text)
        self.assertIn("q4, DuckDB: other rows", text)
        self.assertIn("4.00", ElementTree.fromstring(chart.svg(sections)).itertext())

    def test_runs_add_up_and_the_newest_counts(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "results.json")
            for each in (result(1, 1), result(2, 2), result(1, 3)):
                Results(file).add(each)
            saved = list(Results(file).by_key.values())
            self.assertEqual(saved, [result(1, 3), result(2, 2)])

            file.write_text('{"version": 2}')
            with self.assertRaisesRegex(ComparisonError, "version 2"):
                Results(file)

    def test_version_1_is_read(self) -> None:
        saved = Results(Path(__file__).with_name("results-v1.json"))
        self.assertEqual(list(saved.by_key.values()), [result(1, 0.5)])

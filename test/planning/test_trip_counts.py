"""Trip counts against a simulation of each loop."""

import itertools
import operator

import pytest

import tac
from tac.analysis.data_flow import DataFlow
from tac.bindings import ir

PREDICATES = {name: getattr(operator, name.removeprefix("s")) for name in ("eq", "ne", "slt", "sle", "sgt", "sge")}
WHILE_LOOP = """
func.func @main() {{
  %limit = arith.constant {limit} : i32
  call @loop(%limit) : (i32) -> ()
  return
}}
func.func private @loop(%limit: i32) {{
  %start = arith.constant 2 : i32
  %step = arith.constant {step} : i32
  %0 = "scf.while"(%start) ({{
  ^bb0(%n: i32):
    %flag = arith.cmpi {predicate}, %n, %limit : i32
    "scf.condition"(%flag, %n) : (i1, i32) -> ()
  }}, {{
  ^bb0(%n: i32):
    "test.body"() : () -> ()
    %next = arith.addi %step, %n : i32
    "scf.yield"(%next) : (i32) -> ()
  }}) {attributes} : (i32) -> i32
  return
}}"""


def count_body_executions(text, context):
    module = ir.Module.parse(text, context)
    data_flow = DataFlow(module.operation, default_trip_count=77)
    (count,) = [site.execution_count for site in data_flow.sites if site.op.name == "test.body"]
    assert bool(data_flow.assumptions) == (count == 77)
    return count


def test_while_loops_match_a_simulation(context):
    for predicate, limit, step in itertools.product(PREDICATES, (-7, 2, 11, 12), (-3, 0, 1, 3)):
        expected = next((n for n in range(50) if not PREDICATES[predicate](2 + n * step, limit)), 77)
        text = WHILE_LOOP.format(predicate=predicate, limit=limit, step=step, attributes="")
        assert count_body_executions(text, context) == expected, text


def test_a_declared_trip_count_takes_precedence(context):
    text = WHILE_LOOP.format(predicate="slt", limit=9, step=1, attributes="{tac.trip_count = 3}")
    assert count_body_executions(text, context) == 3


def test_the_report_states_the_default():
    text = WHILE_LOOP.format(predicate="slt", limit=9, step=0, attributes="").encode()
    reports = [tac.partition(text, device_specs="CPU", default_trip_count=count).report for count in (5, 500)]
    assert reports[0].assumptions == ["the trip count of scf.while at line 10 is unknown; assuming 5"]
    assert "rests on a default" in reports[0].summary()
    assert reports[1].cost > 50 * reports[0].cost


@pytest.mark.parametrize(
    ("loop", "expected"),
    [
        ("affine.for %i = 1 to 10 step 4 { BODY }", 3),
        ("affine.for %i = 0 to %n { BODY }", 77),
        ("affine.parallel (%i, %j) = (0, 0) to (3, 5) { BODY }", 15),
        ("scf.forall (%i, %j) in (4, %six) { BODY }", 24),
        ("scf.parallel (%i, %j) = (%one, %one) to (%six, %six) step (%one, %one) { BODY }", 25),
        ("scf.for %i = %one to %six step %one { scf.if %flag { BODY } }", 2.5),
        ("cf.br ^loop\n^loop:\nBODY\ncf.cond_br %flag, ^loop, ^exit\n^exit:", 77),
        ("BODY\ncall @main(%n, %flag) : (index, i1) -> ()", 77),
    ],
)
def test_other_loops(context, loop, expected):
    if ("scf" in loop or "affine" in loop) and not context.is_registered_operation("scf.for"):
        pytest.skip("these bindings lack scf and affine")
    constants = "%one = arith.constant 1 : index\n%six = arith.constant 6 : index"
    body = loop.replace("BODY", '"test.body"() : () -> ()')
    text = f"func.func @main(%n: index, %flag: i1) {{\n{constants}\n{body}\nreturn\n}}"
    assert count_body_executions(text, context) == expected

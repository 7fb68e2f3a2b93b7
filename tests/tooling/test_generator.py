import ast
import copy
import re

import pytest
import yaml

from tools import generate
from tools.registry import ROOT, RegistryError, load_registry

FORWARD = {
    "op": "scale_rows",
    "args": "(Tensor x, Tensor factors, int64_t[] skip, float gain = 2, bool exact = true)",
    "output": "Tensor(out), Tensor(count)",
    "infer_meta": {"func": "ScaleRowsInferMeta"},
    "kernel": {"func": "scale_rows", "data_type": "x", "dtypes": ["float32", "bfloat16"]},
    "optional": "factors",
    "backward": "scale_rows_grad",
    "doc": "Scale rows.",
    "describe": dict.fromkeys(["x", "factors", "skip", "gain", "exact", "out", "count"], "Text."),
}
BACKWARD = {
    "backward_op": "scale_rows_grad",
    "args": "(Tensor x, Tensor factors, Tensor out_grad, float gain)",
    "output": "Tensor(x_grad)",
    "infer_meta": {"func": "ScaleRowsGradInferMeta"},
    "kernel": {"func": "scale_rows_grad", "data_type": "out_grad"},
    "optional": "factors",
    "no_need_buffer": "x",
}


def write(tmp_path, entries):
    path = tmp_path / "ops.yaml"
    path.write_text(yaml.safe_dump(entries))
    return path


def test_committed_files_are_current():
    assert generate.main(["--check"]) == 0


def test_check_notices_a_stale_or_missing_file_and_writes_nothing(tmp_path, capsys):
    assert generate.main(["--output", str(tmp_path)]) == 0
    (tmp_path / "docs/api.md").write_text("edited")
    (tmp_path / "csrc/generated/ops.h").unlink()
    assert generate.main(["--check", "--output", str(tmp_path)]) == 1
    assert re.findall(r"(\S+) is stale", capsys.readouterr().err) == [
        "csrc/generated/ops.h",
        "docs/api.md",
    ]
    assert (tmp_path / "docs/api.md").read_text() == "edited"


def test_the_generator_knows_no_op_by_name():
    source = "".join(path.read_text() for path in (ROOT / "tools").glob("*.py"))
    assert [name for name in load_registry() if name in source] == []


def test_a_new_entry_reaches_every_layer(tmp_path):
    files = generate.generated_files(load_registry(write(tmp_path, [FORWARD, BACKWARD])))
    (function,) = [
        node
        for node in ast.parse(files["paddle_moe_ops/_generated/functional.py"]).body
        if isinstance(node, ast.FunctionDef)
    ]
    assert ast.unparse(function.args) == (
        "x: Tensor, factors: Tensor | None, skip: Sequence[int], gain: float=2, exact: bool=True, "
        "name: str | None=None"
    )
    assert ast.unparse(function.returns) == "tuple[Tensor, Tensor]"
    registrations = files["csrc/generated/paddle_registrations.cc"]
    assert "PMO_BUILD_GRAD_OP(pmo_scale_rows)" in registrations
    assert '.Inputs({"x_stand_in", "factors@OPTIONAL", "out@GRAD"})' in registrations
    assert "VisitDType<float, BFloat16>(call.inputs[2].dtype" in files["csrc/generated/ops.cc"]
    assert "int32_t pmo_scale_rows_grad(" in files["csrc/generated/c_entry_points.cc"]
    assert "## scale_rows\n" in files["docs/api.md"]


IN_PLACE = {
    "op": "add_pieces",
    "namespace": "compat.te",
    "args": "(Tensor[] pieces, Tensor x, str mode = 'sum')",
    "output": "Tensor[](totals)",
    "inplace": "(pieces -> totals)",
    "infer_meta": {"func": "AddPiecesInferMeta"},
    "kernel": {"func": "add_pieces", "data_type": "x", "dtypes": ["float8_e4m3fn"]},
    "wrapped": True,
}


def test_a_wrapped_in_place_entry_with_a_list(tmp_path):
    files = generate.generated_files(load_registry(write(tmp_path, [IN_PLACE])))
    function = ast.parse(files["paddle_moe_ops/_generated/te.py"]).body[-1]
    assert ast.unparse(function.args) == (
        "pieces: Sequence[Tensor], x: Tensor, mode: str='sum', caller: str='add_pieces'"
    )
    assert ast.unparse(function.returns) == "list[Tensor]"
    in_place = '.SetInplaceMap({{"pieces@VECTOR", "totals@VECTOR"}})'
    assert in_place in files["csrc/generated/paddle_registrations.cc"]
    assert "int64_t pieces_size" in files["csrc/generated/c_entry_points.cc"]
    assert "__all__: list[str] = [\n]" in files["paddle_moe_ops/_generated/te.py"]
    page = files["docs/api-te.md"]
    assert "add_pieces" not in page and "moe_permute_with_probs" in page


def test_two_in_place_lists_a_default_tensor_and_the_float8_guard(tmp_path):
    entry = IN_PLACE | {
        "args": "(Tensor[] pieces, Tensor[] more, Tensor x, Tensor bias = None)",
        "output": "Tensor(count), Tensor[](totals), Tensor[](others)",
        "inplace": "(pieces -> totals), (more -> others)",
        "needs_float8": True,
    }
    source = generate.generated_files(load_registry(write(tmp_path, [entry])))[
        "paddle_moe_ops/_generated/te.py"
    ]
    assert "bias: Tensor | None = None" in source and "check.require_float8()" in source
    result = ast.unparse(ast.parse(source).body[-1].body[-1].value)
    assert eval(result, {"outputs": range(6), "pieces": "ab", "more": "abc"}) == (
        0,
        [1, 2],
        [3, 4, 5],
    )


@pytest.mark.parametrize(
    ("entry", "field", "value", "problem"),
    [
        (FORWARD, "kernal", {}, "unknown field"),
        (FORWARD, "kernel.dtype", ["float32"], "unknown field"),
        (FORWARD, "infer_meta", None, "is missing"),
        (FORWARD, "infer_meta", "Name", "must be a dict"),
        (FORWARD, "infer_meta.func", "no name", "is not a function name"),
        (FORWARD, "args", "Tensor x", "parentheses"),
        (FORWARD, "args", "(Tensor x, long n)", "unknown type 'long'"),
        (FORWARD, "args", "(Tensor x, Tensor)", "cannot read 'Tensor'"),
        (FORWARD, "args", "(Tensor x, float lambda)", "cannot read"),
        (FORWARD, "args", "(bool exact, Tensor x)", "tensors first"),
        (FORWARD, "args", "(Tensor x, bool exact = 3)", "cannot be the default"),
        (
            FORWARD,
            "args",
            "(Tensor x, Tensor factors, float gain = 1, bool exact)",
            "exact needs a default",
        ),
        (FORWARD, "args", "(Tensor x, Tensor factors, bool x)", "x is named twice"),
        (FORWARD, "output", "out", "cannot read 'out'"),
        (FORWARD, "optional", "gain", "'gain' is not one of x, factors"),
        (FORWARD, "kernel.dtypes", ["float8"], "'float8' is not one of"),
        (FORWARD, "kernel.dtypes", None, "is missing"),
        (FORWARD, "kernel.data_type", "factors", "is not one of x"),
        (FORWARD, "kernel.param", ["y"], "'y' is not one of"),
        (FORWARD, "backward", "nothing", "there is no backward_op nothing"),
        (FORWARD, "namespace", "compat.other", "'compat.other' is not one of"),
        (FORWARD, "inplace", "(x -> out)", "must be '(input -> output), ...' for the last"),
        (FORWARD, "output", "Tensor[](out)", "only an output that is updated in place"),
        (FORWARD, "wrapped", "yes please", "must be a bool"),
        (FORWARD, "args", "(Tensor x, str mode = 3)", "cannot be the default"),
        (FORWARD, "doc", None, "is missing"),
        (FORWARD, "describe.gain", None, "is missing"),
        (
            BACKWARD,
            "args",
            "(Tensor x, Tensor factors, Tensor out_grad, Tensor y)",
            "y is no input",
        ),
        (
            BACKWARD,
            "args",
            "(Tensor x, Tensor factors, Tensor out_grad, bool gain)",
            "no attribute",
        ),
        (BACKWARD, "output", "Tensor(y_grad)", "the gradient of no input"),
        (BACKWARD, "no_need_buffer", "out_grad", "no required input"),
    ],
)
def test_a_bad_entry_is_named_with_its_field(tmp_path, entry, field, value, problem):
    changed = section = copy.deepcopy(entry)
    *parents, key = field.split(".")
    for parent in parents:
        section = section[parent]
    section[key] = value
    if value is None:
        del section[key]
    entries = [changed if other is entry else other for other in (FORWARD, BACKWARD)]
    with pytest.raises(RegistryError) as raised:
        load_registry(write(tmp_path, entries))
    assert f"entry '{entry.get('op') or entry['backward_op']}', field '{field}': " in str(
        raised.value
    )
    assert problem in str(raised.value)


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"args": FORWARD["args"].replace("Tensor x", "Tensor[] x")}, "takes a list cannot have"),
        ({"output": "Tensor(out)", "inplace": "(x -> out)"}, "can neither read x nor reach it"),
    ],
)
def test_a_backward_that_could_not_run_eagerly_is_refused(tmp_path, changes, problem):
    entry = {k: v for k, v in FORWARD.items() if k not in ("doc", "describe")} | {"wrapped": True}
    with pytest.raises(RegistryError, match=problem):
        load_registry(write(tmp_path, [entry | changes, BACKWARD]))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            yaml.safe_dump([FORWARD, BACKWARD, FORWARD]),
            "'scale_rows', field 'op': is declared twice",
        ),
        (yaml.safe_dump([BACKWARD]), "must be the backward of exactly one op"),
        ("- args : (Tensor x)", "entry 'number 1', field 'op'"),
        ("- op : a\n  doc : b\n  doc : c", "line 2, field 'doc': is given twice"),
        ("- op : [", "not valid YAML"),
        ("", "must be a list of entries"),
    ],
    ids=range(6),
)
def test_a_bad_file_ends_with_a_message(tmp_path, capsys, text, message):
    (tmp_path / "ops.yaml").write_text(text)
    assert generate.main(["--registry", str(tmp_path / "ops.yaml"), "--output", str(tmp_path)]) == 1
    assert message in capsys.readouterr().err

"""A config is read as it was meant, or refused with what to type instead."""

import json

import pytest

from cansweep.common.errors import CansweepError
from cansweep.scan.config.loading import parse_config, validate_config, with_own_model

ENCODINGS = ("utf-8", "utf-8-sig", "utf-16")


def read(text, *overrides):
    return parse_config(text.encode(), overrides)


def refusal(text, *overrides, encoding="utf-8"):
    with pytest.raises(CansweepError) as caught:
        parse_config(text.encode(encoding), overrides)
    assert "\n" not in str(caught.value)
    return str(caught.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("model:\nname: villain", "line 3: indent `name` if it names the model"),
        ("Model:  # mine\nName: vilain", "indent `name` if it names the model"),
        ("network:\nname: pixelcnn", "indent `name` if it names the network"),
        ("model:\n  lattice: kagome\nname: Villain", "Indent `name: villain` under `model:`"),
        ("name: generalized", "its model would be xy"),
        ("network:\n  width: 8\nname: pixelcnn", "its network would be multiscale"),
    ],
)
def test_a_name_outside_its_section_is_refused(text, message):
    assert message in refusal(f"sizes: 8\n{text}")


def test_a_scan_may_be_named_after_a_model_once_the_model_is_clear():
    assert read("sizes: 8\nname: villain\nmodel: villain").model.name == "villain"
    assert read("sizes: 8\nname: villain\nmodel: xy").model.name == "xy"
    assert read("sizes: 8\nname: xy").name == "xy"
    with pytest.raises(CansweepError, match="names only the scan"):  # as from Python
        with_own_model(validate_config({"sizes": 8, "name": "villain"}), None)


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize(
    "text",
    [
        "betas: [1,12]",
        "betas:\n  [1,12]",
        "betas: [  # cold\n  0.9,\n  1,12\n]",
        "'Betas' : &grid [1,12]",
        "betas:\n  {start: 1,12, stop: 2, count: 3}",
        "training: {learning_rate: [1,12e-3]}",
        "model: {coupling: [-1,12]}",
        "model: {name: mine, parameters: {power: [1,12]}}",
    ],
)
def test_a_decimal_comma_is_caught_in_any_encoding_and_layout(text, encoding):
    message = refusal(f"sizes: 8\n{text}", encoding=encoding)
    assert "1,12" in message and "could hold a decimal comma" in message


def test_commas_that_can_only_separate_are_accepted():
    assert read('{"sizes":[8,12],"betas":[1,2]}').betas == [1, 2]
    assert read("sizes: 8\nbetas: [1.1,1.2,2]").betas == [1.1, 1.2, 2]
    assert read("sizes: 8\nname: 'betas: 1,12'").name == "betas: 1,12"
    assert read("sizes: 8\nnetwork: {channels: {compare: [1,10]}}").series[1].channels == 10


def test_set_is_read_like_the_file():
    assert "--set betas: betas: 1,12 could hold" in refusal("sizes: 8", "betas=[1,12]")
    assert read("sizes: 8", "sizes=[8,12]", "Name=1.10").name == "1.10"


@pytest.mark.parametrize("name", ["1.10", "007", "1e3", "0x1F", "1_000", "2027-01-02", "true", "="])
def test_a_name_keeps_what_was_typed(name):
    assert read(f"sizes: 8\nname: {name}").name == name


def test_a_file_and_its_parameters_keep_what_was_typed(tmp_path):
    (tmp_path / "1.10").write_text("import math\ndef mine(d, J2): return -J2 * math.cos(d)")
    text = b"sizes: 8\nmodel: {name: mine, file: 1.10}"
    config = parse_config(text, ["model.parameters.J2=3"], tmp_path)
    assert config.model.harmonics == [[0, -3]]


def test_an_emoji_may_be_escaped_as_json_does():
    assert read(json.dumps({"sizes": 8, "name": "vortex \N{CYCLONE}"})).name == "vortex \N{CYCLONE}"


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize(
    "text",
    [
        "sizes: [8, 12]\t\nmodel:\t\n  name: villain\t\n\t\n",
        "sizes:\t[8,\t12]\t# two\n\t# a note\nmodel: villain",
        "sizes:\xa0[8, 12]\nmodel:\n\xa0\xa0name: villain",
        '{\n\t"sizes": [\n\t\t8,\n\t\t12\n\t],\n\t"model": "villain"\n}',
        "sizes: {start: 8, stop: 12, step: 4}\nmodel: villain",
        "sizes: {start: 8, stop: 12, count: 2}\nmodel: villain",
        "<<: [{sizes: [8, 12]}, {sizes: 4, model: xy}]\nmodel: !!str villain",
    ],
)
def test_other_ways_to_type_the_same_config(text, encoding):
    assert parse_config(text.encode(encoding)) == read("sizes: [8, 12]\nmodel: villain")


@pytest.mark.parametrize(
    "form",
    ["start: 0.8, stop: 1.1, step: 0.1", "start: 1.1, stop: 0.8, step: -0.1"],
)
def test_a_range_may_give_its_step(form):
    listed = read("sizes: 8\ntemperatures: [0.8, 0.9, 1.0, 1.1]")
    assert read(f"sizes: 8\ntemperatures: {{{form}}}").points == listed.points


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sizes: 8\nbetas: {start: 1, stop: 2, step: 0.3}", "steps of 0.3 from 1 miss 2"),
        ("sizes: 8\nbetas: {start: 1, stop: 2, step: 0}", "over 10,000 values"),
        ("sizes: 8\nbetas: {start: 1, stop: 2, step: 1e-300}", "over 10,000 values"),
        ("sizes: 8\nbetas: {start: 1, stop: 2, step: 0.5, count: 3}", "one of count and step"),
        ("sizes: 8\nbetas: [{start: 1, stop: 2, count: 3}]", "without brackets"),
        ("sizes: {start: 8, stop: 16, count: 4}", "a size is a whole number"),
        ("sizes: {start: 8, stop: 2048, step: 8}", "sizes.stop: should be less than or equal"),
        ("sizes: 8-16", "{start: 8, stop: 16, step: 4}"),
        ("sizes: [8..16]", "{start: 8, stop: 16, step: 4}"),
        ("sizes: range(8, 17, 4)", "{start: 8, stop: 16, step: 4}"),
        ("sizes: 8\nbetas: 1.0:0.05:1.2", "{start: 8, stop: 16, step: 4}"),
        ("sizes: 8 12 16", "lists in brackets"),
        ("sizes: 8\nmodel: {coupling: {start: 1, stop: 2, count: 3}}", "only for sizes, betas"),
        ("sizes: 8\nname: run: one", "in quotes"),
        ("sizes: !!bool x", "line 1: sizes: 'x' is not a valid bool"),
        ("sizes: !!int ''", "not a valid int"),
        ("sizes: !!float ''", "not a valid float"),
        ("sizes: !!timestamp x", "sizes: expected a size"),
        ("sizes: !!set {8}", "remove the tag"),
        ("sizes: !!binary OA==", "remove the tag"),
        ("sizes: 8\n? [{a: 1}]\n: 2", "expected a plain key"),
        ("sizes: 8\n<<: 3", "merges only"),
        ("sizes: &loop [*loop]", "nested too deeply"),
        ('sizes: 8\nname: "\\ud83c"', "half of a character"),
        ('sizes: 8\nname: "\\UFFFFFFFF"', "not valid YAML"),
        ("%YAML 1.3\n---\nsizes: 8", "not valid YAML"),
        ("sizes: 0x" + "f" * 5000, "at most 1024 characters"),
    ],
    ids=lambda value: value[:40],
)
def test_what_cannot_be_read_says_what_to_type(text, message):
    assert message in refusal(text)


@pytest.mark.parametrize("form", ["{{<<: [{}]}}", "[{}]"], ids=["merge keys", "lists"])
def test_aliases_cannot_multiply_without_bound(form):
    levels = [f"&a{n + 1} " + form.format(", ".join([f"*a{n}"] * 10)) for n in range(11)]
    value = f"[&a0 {{steps: 1}}, {', '.join(levels)}]"
    assert "with its aliases written out" in refusal(f"sizes: {value}")
    assert "with its aliases written out" in refusal("sizes: 8", f"training={value}")

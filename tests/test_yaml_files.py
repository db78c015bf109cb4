import pytest
import yaml

from simaccel.errors import ConfigError, WorkloadError
from simaccel.yaml_files import parse_yaml, read_yaml

BOMB = "a0: &a0 [1, 1]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_reads_the_same_however_it_is_saved(tmp_path, encoding):
    (tmp_path / "a.yaml").write_bytes("# µ\r\na: 1\r\n\r\nb: {c: 2}\r\n".encode(encoding))
    keys = read_yaml(tmp_path / "a.yaml")
    assert (keys, keys.lines, keys["b"].line) == ({"a": 1, "b": {"c": 2}}, {"a": 2, "b": 4}, 4)


def test_numbers_mean_what_they_look_like():
    assert parse_yaml("[2:4, 016, 0x10, 1e-3, 1_000, 2024-01-02]", "text") == ["2:4", 16, 16, 0.001, 1000, "2024-01-02"]
    assert parse_yaml(f"[0_16, 0x{'f' * 5000}]", "text") == [16, f"0x{'f' * 5000}"]
    assert parse_yaml("1" + ":1" * 500 + ".0", "text") == "1" + ":1" * 500 + ".0"


@pytest.mark.parametrize(
    "text",
    [
        "",
        "---\n# nothing",
        "[0, '0', 0.0, -0.0, false, no, ~, '', 0, false, .inf, !!str 12, !!float '1', ! 12]",
        "? a\n? b\nc: |\n  two\n  lines\nd: !!seq [!!map {}]",
        "a: &a {x: 1}\nb: &b {x: 2, y: &y 3}\nc: {z: *y, <<: [*a, *b]}\nd: {'<<': *a}",
    ],
)
def test_values_are_those_of_pyyaml(text):
    assert repr(parse_yaml(text, "text")) == repr(yaml.safe_load(text))


def test_a_long_file_may_alias_as_much_as_it_could_spell_out():
    assert parse_yaml("- &a [1, 2, 3]\n" + "- *a\n" * 50_000, "text") == [[1, 2, 3]] * 50_001


def test_a_merged_key_may_be_overridden():
    assert parse_yaml("a: &a {x: 1, y: 2}\nb: {<<: *a, x: 3}", "text")["b"] == {"x": 3, "y": 2}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1\nb: {c: 1, c: 2}", "line 2: the key 'c' is repeated"),
        ("a: !!python/object/apply:os.getcwd []", "could not determine a constructor"),
        ("a: !!int x", "cannot be read"),
        ("[" * 500 + "]" * 500, "nested over"),
        (BOMB, "aliases stand for"),
        ("a: &a [*a]", "names no value that ends before it"),
        (f"a: &a {'[' * 60}{']' * 60}\nb: {'[' * 60}*a{']' * 60}", "line 2: values are nested over"),
        ("a: 1\n---\nb: 2", "line 2: a second document"),
        ("[1]: 2", "cannot be a key"),
        ("a: {<<: 1}", "takes a mapping"),
        ("a:\n\tb: 1", "line 2"),
        (b"a: \xff\xfe\x00", "not UTF-8"),
        ("a: {rows:64}", "'rows:64' has no value.*a space after each colon"),
        ("a: {lanes: 1,024}", "24 has no value.*comma"),
        (f"a: &a {'x' * 50_000}\nb: [{'*a,' * 1000}]", "aliases stand for"),
    ],
    ids=range(15),
)
def test_bad_text_is_refused(text, message):
    with pytest.raises(WorkloadError, match=message):
        parse_yaml(text, "text", WorkloadError)


def test_a_missing_or_oversized_file_is_refused(tmp_path):
    with pytest.raises(ConfigError, match="cannot read"):
        read_yaml(tmp_path / "a.yaml")
    (tmp_path / "a.yaml").write_text("a: 12345")
    with pytest.raises(ConfigError, match="over the limit of 4 bytes"):
        read_yaml(tmp_path / "a.yaml", most_bytes=4)

import re

import pytest

from tidemill.campaign import task_files
from tidemill.campaign.templates import CommandTemplate, check_names

TABLE = [{"name": "Zoë A", "mach": "0.5"}, {"name": "b, c", "mach": "1"}]
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16"]


@pytest.fixture
def saved(tmp_path):
    def save(text, encoding="utf-8", newline="\n"):
        (tmp_path / "file").write_text(text, encoding, newline=newline)
        return str(tmp_path / "file")

    return save


def test_an_array_has_ranges_steps_and_padding():
    assert task_files.parse_array("1-3, 7,0-20:10") == ["1", "2", "3", "7", "0", "10", "20"]
    assert task_files.parse_array("008-010") == ["008", "009", "010"]
    for text, why in [("5-1", "empty"), ("a", "not an array"), ("1-999999999999", "at most")]:
        with pytest.raises(ValueError, match=why):
            task_files.parse_array(text)


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_files_are_read_however_they_were_saved(saved, encoding, newline):
    def save(text):
        return saved(text, encoding, newline)

    commands = "#!/bin/bash\n\n  echo é  \nsim \\\n  --fast\n"
    assert task_files.read_commands(save(commands)) == ["echo é", "sim --fast"]
    assert task_files.read_values(save("a b \n\n#1\n")) == ["a b", "#1"]
    table = save('name,mach\nZoë A,0.5\n"b, c",1\n\n')
    assert task_files.read_table(table, ["{name}", "{mach}"]).rows == TABLE


@pytest.mark.parametrize(
    "text",
    [
        "sep=;\nname;mach\nZoë A;0.5\nb, c;1",
        "name\tnote\tmach\nZoë A\t\t0.5\nb, c\tx\t1\n",
        'Runs of May,,\n name , mach,,\nZoë A, 0.5,,\n,,\n"b, c",1,,\n',
    ],
)
def test_a_table_is_read_as_a_spreadsheet_saves_it(saved, text):
    assert task_files.read_table(saved(text), ["{name}{mach}"]).rows == TABLE


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("a,b\n1,2\n1,2,3\n", "line 3: it has 3 values"),
        ("a,b\n1,\n", "line 2: there is no value for 'b'"),
        ("a;b\n1;0,5\n", "line 2: 'b' is '0,5'"),
        ('a,b\n1,"2\n', "line 2: unexpected end"),
        ("a,b,b\n1,2,3\n", "line 1: two columns"),
        ("a,b\n", "holds nothing to run"),
    ],
)
def test_a_table_that_would_be_misread_is_refused_with_its_line(saved, text, why):
    with pytest.raises(ValueError, match=re.escape(why)):
        task_files.read_table(saved(text), ["{a} {b}"])


@pytest.mark.parametrize(
    "line",
    ["echo 'open", "sim \u2013fast", "echo \u201ca\u201d", "for x in 1; do", "sim\u200b", "sim \\"],
)
def test_a_command_that_would_be_misread_is_refused_with_its_line(saved, line):
    with pytest.raises(ValueError, match="line 2"):
        task_files.read_commands(saved(f"true\n{line}\n"))


def test_a_backslash_in_a_comment_continues_nothing(saved):
    assert len(task_files.read_commands(saved("echo 1 # C:\\data\\\necho 2\n"))) == 2


@pytest.mark.parametrize(
    "line",
    ["cat <<E\n{}\nE", 'echo "`echo {}`"', "sh -c 'echo {}'", 'cd . && bash -c "x $(y {})"'],
)
def test_a_value_is_refused_where_no_quoting_would_keep_it_whole(line):
    template = CommandTemplate([line], [""])
    assert template.fill({"": "a.txt"}).line == line.replace("{}", "a.txt")
    with pytest.raises(ValueError, match="could be taken apart"):
        template.fill({"": "a; b"})


def test_braces_that_are_no_placeholder_stay():
    template = CommandTemplate(["awk", "{print $1}", "${x}", "{{x}}", "{x}.txt"], ["x"])
    assert template.fill({"x": "a b"}).line == ("awk", "{print $1}", "${x}", "{x}", "a b.txt")
    with pytest.raises(ValueError, match="no column 'mac'"):
        check_names(["{mac}"], ["mach"], "cases.csv")

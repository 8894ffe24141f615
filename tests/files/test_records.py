import codecs
import gzip
import json
import os
import pickle
import random
import sys
import threading

import pytest

from truespan.files import source
from truespan.files.records import MAX_DEPTH, InputError, read_records

RECORDS = [{"n": n, "text": "café \u2028 ]} 😀", "nested": [{"inner": n}]} for n in range(4)]
LINES = [json.dumps(record, ensure_ascii=False) for record in RECORDS]
CLEAN = "\n".join(LINES) + "\n"
INDENTED = [json.dumps(record, indent=2) for record in RECORDS]

FRAMINGS = {
    "lines": CLEAN,
    "no last line feed": CLEAN.rstrip(),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "blank lines": "\n \n" + CLEAN.replace("\n", " \n\n\t\n"),
    "joined files": "".join(f"\ufeff{line}\n" for line in LINES),
    "no separator": "".join(LINES),
    "array": json.dumps(RECORDS),
    "indented array": json.dumps(RECORDS, indent=2),
    "two arrays": json.dumps(RECORDS[:2]) + "\n" + json.dumps(RECORDS[2:]),
    "indented documents": "\n".join(INDENTED),
    "SSE": "".join(f": ping\nid: 1\nevent: data\ndata: {line}\n\n" for line in LINES) + "data: [DONE]\n\n",
    "tight SSE": "".join(f"data:{line}\r\n" for line in LINES),
    "SSE of many lines": "".join("data: " + text.replace("\n", "\ndata: ") + "\n\n" for text in INDENTED),
}
ENCODINGS = {
    "UTF-8": str.encode,
    "UTF-8 with BOM": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "UTF-16 BE with BOM": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "UTF-16 LE": lambda text: text.encode("utf-16-le"),
    "UTF-16 BE": lambda text: text.encode("utf-16-be"),
    "UTF-32": lambda text: text.encode("utf-32"),
    "UTF-32 BE": lambda text: text.encode("utf-32-be"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "two gzip members": lambda text: gzip.compress(text[:50].encode()) + gzip.compress(text[50:].encode()),
    "gzip of UTF-16": lambda text: gzip.compress(text.encode("utf-16")),
}


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(data, **options):
        (tmp_path / "in").write_bytes(data.encode() if isinstance(data, str) else data)
        reports = []
        return list(read_records("in", reports.append, **options)), reports

    return read


@pytest.mark.parametrize("framing", FRAMINGS)
def test_every_framing_in_every_encoding_gives_the_same_records(read, monkeypatch, framing):
    for name, encode in ENCODINGS.items():
        for piece in (7, 1 << 20):
            monkeypatch.setattr(source, "_PIECE", piece)
            records, reports = read(encode(FRAMINGS[framing]))
            assert ([value for _, value in records], reports) == (RECORDS, []), (name, piece)


def test_records_carry_the_number_of_their_first_line(read):
    assert [line for line, _ in read("\r\n".join(["", LINES[0], "", INDENTED[1], LINES[2]]))[0]] == [2, 4, 13]


@pytest.mark.parametrize("noise", ["[INFO] ready", "[12:00] x", "42", "{'a': 1}", '{"a": [1,', '{"a":'])
@pytest.mark.parametrize("prefix", ["", "data: "])
@pytest.mark.parametrize("place", [0, 2, 4])
def test_a_line_that_is_no_record_is_reported_by_number_and_the_rest_is_read(read, noise, prefix, place):
    lines = [prefix + line for line in [*LINES[:place], noise, *LINES[place:]]]
    records, reports = read("\n\n".join(lines))
    assert [value for _, value in records] == RECORDS
    assert len(reports) == 1
    assert reports[0].startswith(f"in line {2 * place + 1}: not ")


def test_the_first_record_decides_between_json_and_server_sent_events(read):
    event = f"data: {LINES[1]}\n"

    assert read(f"{LINES[0]}\n{event}") == ([(1, RECORDS[0])], ["in line 2: not a JSON object; skipped"])
    assert read(f"{event}{LINES[0]}") == ([(1, RECORDS[1])], ["in line 2: not a server-sent event; skipped"])


def test_a_line_cut_at_any_point_costs_that_line_alone(read):
    for prefix in ("", "data: "):
        for cut in range(1, len(LINES[1])):
            records, reports = read("\n".join(prefix + x for x in [LINES[0], LINES[1][:cut], *LINES[2:]]))
            assert [value["n"] for _, value in records] == [0, 2, 3], (prefix, cut)
            assert len(reports) == 1 and "line 2" in reports[0]


@pytest.mark.parametrize("text", [FRAMINGS["indented array"], FRAMINGS["indented documents"]])
def test_the_inside_of_a_damaged_document_is_not_taken_for_records(read, text):
    records, reports = read(text.replace('"n": 1,', '"n": 1'))
    assert [value for _, value in records] == [RECORDS[0], *RECORDS[2:]]
    assert len(reports) == 1


def test_a_cut_off_array_gives_its_whole_elements(read):
    records, reports = read(FRAMINGS["array"][:-20])
    assert [value for _, value in records] == RECORDS[:3]
    assert "cut off" in reports[0]


def test_an_odd_element_does_not_cost_the_rest_of_an_array(read):
    assert [value for _, value in read('[{"a":1},null,7,{"b":2}]')[0]] == [{"a": 1}, None, 7, {"b": 2}]


def test_cut_off_gzip_gives_what_came_before(read):
    records, reports = read(gzip.compress(CLEAN.encode())[:-8])
    assert len(records) == 4
    assert reports == ["in: the gzip data is cut off; what came before was read"]


def test_a_cut_off_gzip_gives_the_elements_of_an_array_on_one_line(read):
    records, _ = read(gzip.compress(FRAMINGS["array"].encode(), 0)[:-30])
    assert [value for _, value in records] == RECORDS[:3]


def test_bytes_that_do_not_decode_are_replaced_and_their_line_is_reported(read):
    records, reports = read('{"name": "tea"}\n{"name": "café"}'.encode("cp1252"))
    assert records == [(1, {"name": "tea"}), (2, {"name": "caf\ufffd"})]
    assert reports == ["in line 2: has bytes that are not utf-8, or U+FFFD"]


@pytest.mark.parametrize(
    ("data", "kind"),
    [
        (b"", "is empty"),
        (b"\xef\xbb\xbf\r\n", "is empty"),
        (b"[]", "is empty"),
        (gzip.compress(b""), "is empty"),
        (pickle.dumps(RECORDS, 4), "binary data"),
        (b"\n\x8a\x01\n\x1c\n\x1a\n\x0cservice.name\x12\n", "protobuf"),
        (random.Random(1).randbytes(500), "binary data"),
        (b"\x1f\x8b" + b"x" * 20, "gzip data is damaged"),
        ("name,outcome\nsearch,error\n", "CSV"),
        ("<!DOCTYPE html>\n<p>502", "HTML"),
        ("\n".join(map(repr, RECORDS)), "Python's repr"),
        ("{\n  event: 'on_chain_start',\n}\n", "console.log"),
        ('{"event": "on_', "cut-off JSON"),
        ("Dear reader\n", "plain text"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 20 else "",
)
def test_an_input_of_the_wrong_kind_is_named(read, data, kind):
    with pytest.raises(InputError, match=f"^in: .*{kind}"):
        read(data)


def test_a_directory_and_a_missing_file_are_named(tmp_path):
    with pytest.raises(InputError, match="is a directory"):
        next(read_records(str(tmp_path), print))
    with pytest.raises(InputError, match=r"gone: cannot be read \(No such file"):
        next(read_records(str(tmp_path / "gone"), print))


@pytest.mark.parametrize("prefix", ["", "data: "])
def test_nesting_is_read_up_to_the_limit_and_refused_past_it(read, prefix):
    def nested(depth):
        return f'{prefix}{LINES[0]}\n{prefix}{{"a":{"[" * (depth - 1)}{"]" * (depth - 1)}}}\n'

    assert len(read(nested(MAX_DEPTH))[0]) == 2
    assert len(read(json.dumps({"a": "[" * 5000}) + "\n")[0]) == 1
    for depth in (MAX_DEPTH + 1, 200_000):
        with pytest.raises(InputError, match="line 2: nested more than 500"):
            read(nested(depth))


def test_the_size_limit_is_for_a_record_and_not_for_an_array(read):
    assert len(read(json.dumps(RECORDS * 5000), max_record_bytes=200)[0]) == 20000
    with pytest.raises(InputError, match=r"line 2: .* longer than"):
        read(LINES[0] + "\n" + json.dumps({"a": "x" * 200}) + "\n", max_record_bytes=200)


@pytest.fixture
def pipe(monkeypatch):
    reading, writing = os.pipe()
    with open(reading) as stdin, open(writing, "wb", buffering=0) as writer:
        monkeypatch.setattr(sys, "stdin", stdin)
        yield writer


@pytest.mark.timeout(60)
@pytest.mark.parametrize("form", ["{}\n", "{}\r\n", "data: {}\n", "[{},\n"])
def test_a_record_on_a_pipe_comes_out_without_a_wait_for_the_next(pipe, form):
    records = read_records("-", print)
    pipe.write(form.format(LINES[0]).encode())
    assert next(records) == (1, RECORDS[0])


@pytest.mark.timeout(60)
def test_an_indented_record_on_a_pipe_comes_out_without_a_wait(pipe):
    pipe.write(INDENTED[0].encode() + b"\n")
    assert next(read_records("-", print)) == (1, RECORDS[0])


@pytest.mark.timeout(60)
def test_a_line_past_the_limit_is_refused_before_its_end(pipe):
    pipe.write(b'{"a": "' + b"x" * 2000)
    with pytest.raises(InputError, match="standard input line 1"):
        next(read_records("-", print, max_record_bytes=1000))


@pytest.mark.timeout(60)
def test_a_large_record_on_a_pipe_comes_out_without_a_wait(pipe):
    record = {"a": "x" * 3_000_000}
    threading.Thread(target=pipe.write, args=[json.dumps(record).encode() + b"\n"]).start()
    assert next(read_records("-", print)) == (1, record)

import csv
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from uavseg.classes import name_key
from uavseg.errors import UserError
from uavseg.ingest.labels.class_rows import ClassRow
from uavseg.ingest.labels.class_table import read_class_table

COLOURED = (ClassRow("bare soil", None, (120, 70, 20)), ClassRow("crop", None, (0, 200, 0)))
NUMBERED = (ClassRow("bare soil", 0), ClassRow("crop", 40))


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "table"

    def run(content):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_class_table(path, "the table").rows

    return run


@pytest.mark.parametrize(
    ("content", "rows"),
    [
        ("name, r, g, b\nbare soil, 120, 70, 20\ncrop, 0, 200, 0", COLOURED),
        ("\ufeffName;Red;Green;Blue\r\nbare soil;120;70;20\r\n;;;\r\ncrop;0;200;0\r\n", COLOURED),
        ("Our classes,,,\n\nB,G,R,Class,Remark\n20,70,120,bare soil,dry\n0.0,200.0,0.0,crop,", COLOURED),
        ('sep=,\nlabel,colour\nbare soil,#784614\ncrop,"(0, 200, 0)"', COLOURED),
        ("# label:color_rgb:parts:actions\nbare soil:120,70,20::\ncrop:0,200,0::\n", COLOURED),
        (json.dumps({"classes": [{"title": r.name, "color": r.colour} for r in COLOURED]}), COLOURED),
        ("Pixel Value, Class\n0, bare soil\n40, crop", NUMBERED),
        ("\tid\tname\n\t0\tbare soil\n\t40\tcrop", NUMBERED),
        ("class,name\n0,bare soil\n40,crop", NUMBERED),
        ('id,name\n0,"bare\nsoil"\n40,crop', NUMBERED),
        ("id,name\n0,be\u0301ton", (ClassRow("b\u00e9ton", 0),)),
        ('{"0": "bare soil", "40": "crop"}', NUMBERED),
        ('{"label_map": {"40": "crop", "0": "bare soil"}}', NUMBERED),
        ("__ignore__\nbare soil\ncrop\n", (ClassRow("bare soil"), ClassRow("crop"))),
    ],
)
def test_tables_as_people_and_tools_save_them(read, content, rows):
    assert read(content) == rows


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "lists no classes"),
        ("0,soil\n1,crop", "no header"),
        ("Pixel Value\n0\n1", "no column of names"),
        ("name,id\nsoil,0\ncrop,one", "line 3: 'one' is not a whole number"),
        ("name,id\nsoil,0\ncrop,0", "share the id 0"),
        ("name,id\nSoil,0\nsoil,1", "share the name"),
        ("name,id\nsoil,0\ncrop,", "neither an id nor a colour"),
        ("name,r,g,b\nsoil,0,0,256", "from 0 to 255"),
        ("name,r,g,b\nsoil, dry,0,0,0", "more cells than the header"),
        ("name,id\nbéton,0".encode("cp1252"), "UTF-8"),
        ("name,id\nsoil,0".encode("utf-16"), "UTF-8"),
        ('{"classes": [', "Cannot read the class table"),
    ],
)
def test_an_unclear_table_names_the_cause(read, content, cause):
    with pytest.raises(UserError, match=cause):
        read(content)


@given(
    names=st.lists(
        st.from_regex(r'[a-zé][a-z,;" ]{0,6}[a-z]', fullmatch=True), min_size=1, unique_by=name_key
    ),
    separator=st.sampled_from(",;\t"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
)
def test_any_csv_dialect_reads_the_same(read, names, separator, quoting, ending):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, quoting=quoting, lineterminator=ending)
    writer.writerows([("id", "name"), *enumerate(names)])
    assert read(text.getvalue()) == tuple(
        ClassRow(" ".join(name.split()), at) for at, name in enumerate(names)
    )


def test_names_that_look_alike_are_one_class():
    assert name_key("Ve\u0301ge\u0301tation_basse") == name_key("v\u00e9g\u00e9tation basse")

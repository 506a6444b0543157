import pytest

from skdsf.datasets import LabelError, load_bosphorus, load_bu3dfe, load_frgc

FRGC = [
    "Fall2003range/02463d100.abs.gz",
    "Fall2003range/02463d98.abs",
    "Fall2003range/02463d98.abs.gz",
    "Spring2003range/02463d10.abs.gz",
    "Spring2004range/04201d300.abs.gz",
]
BU3DFE = [
    f"{scan}_{form}.wrl" for scan in ("F0001_NE00WH", "M0001_HA03AE") for form in ("F3D", "RAW")
]


def test_load_frgc_joins_labels_by_subject(load):
    files = [
        "Spring2003range/02463d10.abs.gz",
        "Fall2003range/02463d92.abs.gz",
        "Fall2003range/02463d92.abs",
        "Fall2003range/04201d300.abs.gz",
        "Spring2004range/02463d452.abs.gz",
    ]
    table = "subject,sex\nnd1S02463,Male\n4201,Female\n09999,Male\n"
    study = load(table, files, load_frgc)
    assert study.subjects.tolist() == ["02463", "02463", "04201"]
    assert study.sex.tolist() == ["M", "M", "F"]
    assert study.earliest.tolist() == [True, False, True]
    assert load(table, files, load_frgc, earliest=True).table["recording"].tolist() == [92, 300]
    with pytest.raises(LabelError, match="04201d300"):
        load("subject,sex\n2463,M\n", files, load_frgc)


def test_load_bosphorus_parses_name_fields(load):
    files = ["bs000/bs000_CAU_A22A25_0.bnt", "bs007/bs007_N_N_1.bnt"]
    assert load("subject,sex\n0,M\nbs007,F\n", files, load_bosphorus).table.to_numpy().tolist() == [
        [files[0], "bs000", "M", "CAU", "A22A25", 0],
        [files[1], "bs007", "F", "N", "N", 1],
    ]
    with pytest.raises(FileNotFoundError, match="named like"):
        load(None, files, load_bu3dfe)


def test_load_bu3dfe_parses_name_fields(load):
    files = ["F0001/F0001_NE00WH_F3D.wrl", "F0001/F0001_NE00WH_RAW.wrl", "M0001_HA03AE_F3D.wrl"]
    assert load(None, files, load_bu3dfe).table.to_numpy().tolist() == [
        [files[0], "F0001", "F", "neutral", 0, "WH"],
        [files[2], "M0001", "M", "happiness", 3, "AE"],
    ]
    assert load(None, files, load_bu3dfe, raw=True).table["file"].tolist() == [files[1]]


@pytest.mark.parametrize(
    "table",
    [
        "subject,sex\nnd1S02463,M\n4201,F\n9999,F\n",
        "file,sex\n" + "".join(f"{name},{'FM'['2463' in name]}\n" for name in FRGC),
    ],
)
def test_load_scans_detects_frgc(load, table):
    study = load(table, FRGC)
    assert study.names.tolist() == [FRGC[1], FRGC[0], FRGC[4]]
    assert study.subjects.tolist() == ["02463", "02463", "04201"]
    assert study.sex.tolist() == ["M", "M", "F"]
    assert study.earliest.tolist() == [True, False, True]
    assert "Spring2003range" in study.excluded["reason"][0]
    assert load(None, FRGC, target=None).names.tolist() == study.names.tolist()


def test_load_scans_detects_bosphorus(load):
    study = load("subject,sex\n0,M\n7,F\n", ["bs000_N_N_7.bnt", "bs007_E_HAPPY_0.bnt"])
    assert (study.subjects.tolist(), study.sex.tolist()) == (["bs000", "bs007"], ["M", "F"])


@pytest.mark.parametrize("name", ["02463d452.abs", "bs000_N_N_0.bnt", "F0001_NE00WH_F3D.wrl"])
def test_load_scans_deduplicates_compressed_copy(load, name):
    assert load(None, [name, f"{name}.gz"], target=None).names.tolist() == [name]


def test_load_scans_selects_one_bu3dfe_form(load):
    for study in load(None, BU3DFE), load("subject,age\nf0001,30\nM0001,40\n", BU3DFE):
        assert (study.names.tolist(), study.target.tolist()) == (BU3DFE[::2], ["F", "M"])
    assert load(None, BU3DFE, target="expression").target.tolist() == ["neutral", "happiness"]
    for listed, expected in (BU3DFE, BU3DFE[::2]), (BU3DFE[1::2], BU3DFE[1::2]):
        table = "file,sex\n" + "".join(f"{name},{name[0]}\n" for name in listed)
        assert load(table, BU3DFE).names.tolist() == expected


def test_load_scans_accepts_raw_only_bu3dfe(load):
    assert load(None, BU3DFE[1::2]).names.tolist() == BU3DFE[1::2]

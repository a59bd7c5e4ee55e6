"""`profile --from` on Nsight Compute's output, in every shape, version and locale."""

import csv
import io
import json
import re

import pytest
from helpers import flat, mentions
from hypothesis import given, settings
from hypothesis import strategies as st

from bench.counters.readers.reading import read_counters
from bench.errors import UsageError

NAME = "void ns::scale<float, (int)4>(float *, Pair<int, int>)"
# A label, its metric, the older label, the unit, the older unit, and each launch's value.
METRICS = [
    ("SM Frequency", "gpc__cycles_elapsed.avg.per_second", None, "Ghz", "cycle/nsecond", 1.25, 1.5),
    ("Elapsed Cycles", "gpc__cycles_elapsed.max", None, "cycle", None, 23_982_976, 2500),
    (
        "Memory Throughput",
        "gpu__compute_memory_throughput.avg.pct_of_peak_sustained_elapsed",
        "Memory [%]",
        "%",
        None,
        81.5,
        10,
    ),
    ("Duration", "gpu__time_duration.sum", None, "us", "usecond", 19_186.38, 1.67),
    (
        "Compute (SM) Throughput",
        "sm__throughput.avg.pct_of_peak_sustained_elapsed",
        "SM [%]",
        "%",
        None,
        19.38,
        "(!) nan",
    ),
    (
        "Memory Throughput",
        "dram__bytes.sum.per_second",
        None,
        "Gbyte/s",
        "Gbyte/second",
        1200.25,
        0.5,
    ),
    (
        "Function Cache Configuration",
        "launch__func_cache_config",
        None,
        "",
        None,
        "CachePreferNone",
        "CachePreferNone",
    ),
    ("Waves Per SM", "launch__waves_per_multiprocessor", None, "", None, 11.38, 0.25),
    (
        "Registers Per Thread",
        "launch__registers_per_thread",
        None,
        "register/thread",
        None,
        40,
        255,
    ),
]
LOCALES = {
    "C": ("", "."),
    "en": (",", "."),
    "de": (".", ","),
    "fr": ("\u202f", ","),
    "ru": (" ", ","),
    "ch": ("'", "."),
}
NOISE = 'Loading "a, b\n1,2,3\n==PROF== Connected to process 7 (/bin/app)\n'


def rows(launch, locale="en", old=False, names=False):
    def spelled(value):
        if isinstance(value, str):
            return value
        text = f"{value:,}" if isinstance(value, int) else f"{value:,.2f}"
        return text.translate(str.maketrans(dict(zip(",.", LOCALES[locale], strict=True))))

    return [
        (
            name if names else (old and older) or label,
            (old and old_unit) or unit,
            spelled(values[launch]),
        )
        for label, name, older, unit, old_unit, *values in METRICS
    ]


def text(locale="en", old=False, summary=False):
    lines = ["[7] app@127.0.0.1"]
    for launch in range(2):
        titles = ("Minimum", "Maximum", "Average") if summary else ("Metric Value",)
        body = [
            (name, unit, *len(titles) * [value]) for name, unit, value in rows(launch, locale, old)
        ]
        body.insert(0, ("Metric Name", "Metric Unit", *titles))
        widths = (
            [70, 15, 30] if old else [max(map(len, column)) for column in zip(*body, strict=True)]
        )
        rule = " ".join("-" * width for width in widths)
        header, *table = (
            " ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])])
            for row in body
        )
        place = ", 2020-Apr-22 09:04:29" if old else " (64, 1, 1)x(256, 1, 1)"
        place += ", Device 0, CC 9.0, Invocations 3" if summary else ", Context 1, Stream 7"
        advice = ["", "OPT   Below 60.0% of peak. Look at the 12 stalls."]
        if not old:
            advice += [
                "----- ----- -----",
                "Metric Name Value Guidance",
                "----- ----- -----",
                "Duration s 9",
                "----- ----- -----",
            ]
        section = ["Section: Speed Of Light", *([] if old else [rule, header]), rule, *table, rule]
        lines += [f"  {NAME}{place}", *(f"    {line}" for line in [*section, *advice])]
    return NOISE + "\n".join(lines) + "\n"


def table(shape, locale="en", **dialect):
    launches = [rows(launch, locale, names=shape == "raw") for launch in range(2)]
    if shape == "raw":
        names, units, _ = zip(*launches[0], strict=True)
        lines = [["ID", "Process ID", "Kernel Name", "CC", *names], ["", "", "", "", *units]]
        lines += [[at, 7, NAME, "9.0", *(row[2] for row in own)] for at, own in enumerate(launches)]
    elif shape == "details":
        lines = [
            [
                "ID",
                "Kernel Name",
                "CC",
                "Section Name",
                "Metric Name",
                "Metric Unit",
                "Metric Value",
                "Rule Name",
                "Rule Description",
            ]
        ]
        for at, own in enumerate(launches):
            lines += [[at, NAME, "9.0", "SOL", *row] for row in own]
            lines.append(
                [at, NAME, "9.0", "SpeedOfLight", "", "", "", "Slow", 'A "rule",\nin 2 lines']
            )
    else:
        lines = [
            [
                "Process ID",
                "Kernel Name",
                "Grid Size",
                "Invocations",
                "Section Name",
                "Metric Name",
                "Metric Unit",
                "Minimum",
                "Maximum",
                "Average",
            ]
        ]
        for at, own in enumerate(launches):
            lines += [
                [7, NAME, f"({at + 1}, 1, 1)", 3, "SOL", *row[:2], 0, 0, row[2]] for row in own
            ]
    file = io.StringIO()
    csv.writer(file, **{"quoting": csv.QUOTE_ALL, "lineterminator": "\n"} | dialect).writerows(
        lines
    )
    return NOISE + file.getvalue() + "==PROF== Disconnected from process 7\n3,done\n"


SHAPES = {
    "text": text,
    "old text": lambda locale: text(locale, old=True),
    "summary text": lambda locale: text(locale, summary=True),
    **{
        shape: lambda locale, shape=shape: table(shape, locale)
        for shape in ("details", "raw", "summary")
    },
}


@pytest.fixture
def read(cli, tmp_path):
    def kernels(content, *options):
        (tmp_path / "out.txt").write_bytes(
            content.encode() if isinstance(content, str) else content
        )
        outcome = cli("profile", "--from", "out.txt", "--json", *options)
        if outcome.code:
            assert outcome.code == 2
            return outcome.err
        return [kernel for job in json.loads(outcome.out)["jobs"] for kernel in job["kernels"]]

    return kernels


def assert_right(kernels):
    keys = ("name", "duration_ns", "memory_percent", "sm_percent", "gb_per_s", "registers", "bound")
    assert [[kernel[key] for key in keys] for kernel in kernels] == [
        [NAME, 19_186_380, 81.5, 19.38, 1200.25, 40, "memory"],
        [NAME, 1670, 10, None, 0.5, 255, None],
    ]
    values = [[metric["value"] for metric in kernel["metrics"].values()] for kernel in kernels]
    assert values[0][:2] + values[0][5:] == [
        1.25e9,
        23_982_976,
        1200.25e9,
        "CachePreferNone",
        11.38,
        40,
    ]
    assert (values[1][1], values[1][4]) == (2500, None)
    units = [metric.get("unit") for metric in kernels[0]["metrics"].values()]
    assert units == ["hz", "cycle", "%", "ns", "%", "byte/s", None, None, "register/thread"]


@pytest.mark.parametrize("locale", LOCALES)
@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_in_every_locale(read, shape, locale):
    kernels = read(SHAPES[shape](locale))
    assert_right(kernels)
    assert kernels[0]["invocations"] == (3 if "summary" in shape else 1)


@pytest.mark.parametrize("old", [False, True])
@pytest.mark.parametrize("locale", ["en", "de", "ru"])
@pytest.mark.parametrize(
    "paste",
    [
        lambda log: " ".join(log.split()),
        lambda log: re.sub(" +", " ", log),
        lambda log: re.sub(r"(?m)^ +| +$", "", log),
        lambda log: "\ufeff" + log.replace("\n", "\r\n"),
        lambda log: log.replace("\n", "\n\n"),
        lambda log: re.sub(r"(?m)^", "2027-01-02T10:00:00.1Z ", log),
        lambda log: "See this:\n" + re.sub(r"(?m)^", "> ", log),
        lambda log: re.sub(r"(?m)^", "// ", log),
        lambda log: re.sub(r"(?m)^", "0: ", log),
        lambda log: re.sub(r"(?<!\d) | (?!\d)", "\u00a0", log),
    ],
)
def test_pasted_text(read, paste, locale, old):
    assert_right(read(paste(text(locale, old))))


@pytest.mark.parametrize("shape", ["details", "raw", "summary"])
@pytest.mark.parametrize(
    ("locale", "delimiter"), [("C", ","), ("en", ","), ("de", ";"), ("C", "\t")]
)
def test_saved_by_a_spreadsheet(read, shape, locale, delimiter):
    saved = table(
        shape, locale, delimiter=delimiter, quoting=csv.QUOTE_MINIMAL, lineterminator="\r\n"
    )
    assert_right(read(saved))


def retyped(clean, titles, empty_at, quoting):
    """With the titles changed, and an empty column put in."""
    lines = list(csv.reader(io.StringIO(clean)))
    lines[0] = list(map(titles, lines[0]))
    file = io.StringIO()
    if empty_at is not None:
        width = len(lines[0])
        lines = [line + [""] * (width - len(line)) for line in lines]
        lines = [[*line[:empty_at], "", *line[empty_at:]] for line in lines]
    csv.writer(file, quoting=quoting).writerows(lines)
    return file.getvalue()


@pytest.mark.parametrize("shape", ["details", "raw", "summary"])
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_empty_columns_and_retyped_titles_change_nothing(read, shape, quoting):
    clean = table(shape).removeprefix(NOISE).partition("==PROF==")[0]
    right = read(clean)
    for titles in (str, str.upper, str.lower, str.title, " {} ".format):
        for empty_at in (None, 0, 1, 2, 5, 6, 99):
            assert read(retyped(clean, titles, empty_at, quoting)) == right, (titles, empty_at)


def test_the_windows_export_with_empty_columns_and_retyped_titles(read):
    lines = [("ID", "0"), ("Function Name", "k"), ("gpu__time_duration.sum [us]", "2.50")]
    right = read("".join(f"{title},{value}\n" for title, value in lines))
    assert right[0]["duration_ns"] == 2500
    for form in (",{},{}\n", "{},,{}\n", " {} ,{},\n"):
        recased = ((title.upper().replace("[US]", "[us]"), value) for title, value in lines)
        assert read("".join(form.format(*line) for line in recased)) == right


def test_logs_joined_end_to_end_and_the_record_read_again(read, cli, tmp_path):
    assert len(read(table("raw") + table("details") + table("details"))) == 6
    assert len(read(text(old=True) + text() + table("raw"))) == 6
    first = read(text("de"))
    shown = cli("profile", "--from", "out.txt", "--out", "saved")
    assert read((tmp_path / "saved/replay_jobs.json").read_bytes()) == first
    assert mentions(shown.err, "no ... roofline")
    assert (tmp_path / "saved/figures/bounds.svg").exists()
    assert cli("verify", "saved").code == 0


@pytest.mark.parametrize(
    "excerpt",
    [
        lambda log: re.sub(r".*Context 1.*\n", "", log),
        lambda log: re.sub(r".*Context 1.*\n", "", log, count=1),
        lambda log: log.replace("Context 1", "Context 2 (GC)"),
        lambda log: "".join(re.findall(r".*(?:Context|Duration  ).*\n", log)),
        lambda log: "".join(re.findall(r".*Duration  .*\n", log)),
    ],
)
@pytest.mark.parametrize("old", [False, True])
def test_an_excerpt_keeps_its_launches_apart(read, excerpt, old):
    assert [each["duration_ns"] for each in read(excerpt(text(old=old)))] == [19_186_380, 1670]


def test_an_older_summary_after_details_in_another_locale(read):
    summary = (
        "  Device 1\n  k(int), Block Size 256, Grid Size 32, 10 invocations \n    Section: SOL\n"
        "    Metric Name            Metric Unit Minimum  Maximum  Average\n"
        "    ---------------------- ----------- -------- -------- --------\n"
        "    gpu__time_duration.sum msecond     1.000000 9.000000 4.500000\n\n"
    )
    *details, last = read(text("de", old=True) + summary)
    assert_right(details)
    assert [last[key] for key in ("name", "device", "invocations", "duration_ns")] == [
        "k(int)",
        "1",
        10,
        4_500_000,
    ]


@pytest.mark.parametrize(
    "saved",
    [
        ",ID,Kernel Name,Metric Name,Metric Unit,Metric Value\n7,0,k,Duration,us,1.5\n",
        "ID,Function Name,Duration [usecond],Grid Size\n0,k,1.5,4\n",
        "Metric Value,Metric Name,Kernel Name,Metric Unit,ID\n1.5,Duration,k,us,0\n",
        '  "ID","Kernel Name","Duration"\n  "","","us"\nstep 3"0","k","1.5"\n',
        '"Domain","Kernel Name","Metric Name","Metric Unit","Average"\n'
        '"<a>","k","Duration","us","1.5"',
    ],
)
def test_other_tables(read, saved):
    assert [(each["name"], each["duration_ns"]) for each in read(saved)] == [("k", 1500)]


def one_table(*metrics):
    body = "".join(f'"0","k","S","{name}","{unit}","{value}",\n' for name, unit, value in metrics)
    return f'"ID","Kernel Name","Section Name","Metric Name","Metric Unit","Metric Value"\n{body}'


def test_a_number_that_stays_ambiguous_is_named(read):
    alone = one_table(("Duration", "ns", "2.500"), ("Grid Size", "", "64"))
    assert mentions(read(alone), "out.txt ... Duration ... 2.500 ... --decimal")
    assert [read(alone, "--decimal", mark)[0]["duration_ns"] for mark in ("point", "comma")] == [
        2.5,
        2500,
    ]
    assert read(alone + '"0","k","S","Other","%","0,25",\n')[0]["duration_ns"] == 2500
    assert "ambiguous" in read(alone + '"0","k","S","A","%","0,25",\n"0","k","S","B","%","0.25",\n')


def test_a_time_is_derived_under_another_key(read):
    cycles = (
        ("sm__cycles_elapsed.avg", "cycle", "2300"),
        ("sm__cycles_elapsed.avg.per_second", "cycle/nsecond", "1.15"),
    )
    (kernel,) = read(one_table(*cycles, ("dram__bytes.sum", "Kbyte", "4"), ("Duration", "us", "")))
    assert (kernel["duration_ns"], kernel["derived_duration_ns"], kernel["gb_per_s"]) == (
        None,
        2000,
        2,
    )
    assert kernel["bytes_read"] is kernel["flops"] is kernel["bound"] is None


@pytest.mark.parametrize(
    ("counts", "flops", "is_partial"),
    [
        ({"op_ffma": 10, "op_fadd": 3, "op_hfma": 1, "op_ffma2": 1}, 31, True),
        ({"op_ffma": 0}, None, False),
        ({"op_ffma": "nan", "op_fadd": 3}, 3, True),
        (
            {"src_fp16": 64, "src_fp16_dst_fp32": 64, "src_bf16_dst_fp32": 8, "src_int8": 9},
            72,
            True,
        ),
        (
            {f"op_{a}{b}": 0 for a in "fdh" for b in ("add", "mul", "fma")} | {"src_fp8": 0},
            0,
            False,
        ),
    ],
)
def test_operations_are_counted_once_and_never_assumed(read, counts, flops, is_partial):
    names = {
        "op": "sm__sass_thread_inst_executed_{}_pred_on.sum",
        "sr": "sm__ops_path_tensor_{}.sum",
    }
    (kernel,) = read(one_table(*((names[key[:2]].format(key), "", n) for key, n in counts.items())))
    assert (kernel["flops"], kernel["flops_partial"]) == (flops, is_partial)


@pytest.mark.parametrize(
    ("shares", "bound"),
    [
        ({"SM [%]": 59, "Memory [%]": 59}, "latency"),
        ({"SM [%]": 70, "Memory [%]": 61}, "compute"),
        ({"SM [%]": 10, "SOL DRAM": 61}, "memory"),
        ({"SM [%]": 10, "SOL DRAM": 5}, None),
        ({"Memory [%]": 95}, None),
    ],
)
def test_what_bounds_a_kernel(read, shares, bound):
    assert (
        read(one_table(*((name, "%", value) for name, value in shares.items())))[0]["bound"]
        == bound
    )


def test_another_tools_record(read, cli, tmp_path):
    metrics = {"gpu__time_duration.sum": {"value": 215.52, "unit": "us"}}
    metrics |= {"dram__bytes_read.sum": {"value": float("nan"), "unit": "Mbyte"}}
    jobs = [{"kernels": [{"name": "[red]<b>\x1b", "metrics": metrics}], "kernel_count": 1}]
    (kernel,) = read(json.dumps({"jobs": [*jobs, {"status": "failed", "stage": "vae"}]}))
    assert (kernel["duration_ns"], kernel["bytes_read"]) == (215_520, None)
    assert "[red]<b>\ufffd" in cli("profile", "--from", "out.txt").out
    assert mentions(cli("verify", "out.txt").out, "job 1 ... vae ... failed")


def test_a_cutlass_result_is_shown(read, cli):
    result = "Problem ID: 1\n OperationKind: gemm\n Operation: my_gemm\n Status: Success\n"
    result += (
        "Verification: ON\n Disposition: Incorrect\n Bytes: 3010  bytes\n FLOPs: 2257  flops\n"
    )
    read(result + text())
    said = "CUTLASS ... my_gemm ... ON ... Incorrect ... 3,010 bytes ... 2,257 FLOPs"
    assert mentions(flat(cli("profile", "--from", "out.txt").out), said)


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("", "empty"),
        ("hello", "not a profile"),
        (text().encode("utf-16"), "UTF-16"),
        ("==WARNING== No kernels were profiled.", "no ... kernel"),
        ("==ERROR== ERR_NVGPUCTRPERM - no", "ERR_NVGPUCTRPERM"),
        ("==PROF== Report: a.ncu-rep", "no tables ... report"),
        (one_table(("Duration", "ns", "21,058,944"))[:-6], "cut short"),
        (one_table(("Duration", "weeks", "1")), "Duration ... weeks"),
        (one_table(("Duration", "ns", "1,2.3,4")), "Duration ... 1,2.3,4"),
        ('{"jobs": 3}', "array ... $.jobs"),
        ('{"format_version": 2, "jobs": []}', "version 2 ... upgrade"),
    ],
)
def test_files_that_cannot_be_read(read, content, said):
    assert mentions(read(content), said)


@settings(max_examples=300)
@given(st.sampled_from(list(SHAPES)), st.floats(0, 1))
def test_a_file_that_is_cut_anywhere_gives_no_wrong_time(tmp_path_factory, shape, share):
    whole, path = SHAPES[shape]("C"), tmp_path_factory.getbasetemp() / "cut.txt"
    path.write_text(whole[: int(share * len(whole))])
    try:
        kernels = read_counters(path).jobs[0].kernels
    except UsageError:
        return
    assert {kernel.duration_ns for kernel in kernels} <= {19_186_380, 1670, None}


def test_the_corpus(cli, corpus):
    expected = json.loads((corpus / "expected.json").read_text())
    for name in (name for name in expected if name.startswith("ncu/")):
        record = json.loads(cli("profile", "--from", corpus / name, "--json").out)
        times = [kernel["duration_ns"] for job in record["jobs"] for kernel in job["kernels"]]
        total = None if None in times else sum(times)
        assert {"launches": len(times), "duration_sum_ns": total} == expected[name]
        assert max(map(len, cli("profile", "--from", corpus / name).out.splitlines())) <= 80
    assert cli("verify", corpus / "ncu/replay_jobs.json").code == 0

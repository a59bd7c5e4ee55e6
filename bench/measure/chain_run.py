"""One chain from start to end: load, prove its order, time it and its graph's life, prove again."""

from collections.abc import Callable, Sequence

from bench.devices.base import Device, Program
from bench.errors import CheckError, UnsupportedError
from bench.families.chain.cases import Chain
from bench.families.chain.plans import Links
from bench.families.softmax.variants import Variant
from bench.measure.case_run import STAGES
from bench.measure.timing import as_gpu, record_program, time_programs
from bench.model.modes import MODES
from bench.records.files import life_file
from bench.records.folder import CaseResult
from bench.records.summary import BASELINES, FLOORS, CaseRecord, Settings


def run_chain(
    chain: Chain,
    variants: Sequence[Variant],
    device: Device,
    settings: Settings,
    on_stage: Callable[[str], None] = lambda stage: None,
) -> CaseResult:
    result = CaseResult(chain.name, CaseRecord("chain", chain=chain.shape))
    record, links, baseline = result.record, Links(chain.shape), BASELINES["chain"]
    programs: dict[str, Program] = {}
    building, checking, timing, checking_again = STAGES
    try:
        on_stage(building)
        for variant in variants:
            try:
                programs[variant.name] = device.load(variant.build(links, device))
            except UnsupportedError as reason:
                record.skipped[variant.name] = str(reason)
        record.through_python = [name for name, each in programs.items() if each.plan.through_cupy]
        on_stage(checking)
        _prove(programs, links, device, result)
        on_stage(timing)
        rounds, lives = time_programs(device, programs, settings, baseline), None
        if (gpu := as_gpu(device)) and baseline in programs:
            from bench.families.chain.graph_lifecycle import time_lives

            try:
                lives = time_lives(gpu, chain.shape, settings.rounds)
            except CheckError as fault:
                record.failed[baseline] = str(fault)
                del programs[baseline]
        on_stage(checking_again)
        _prove(programs, links, device, result)
        for name, program in programs.items():
            record.passed[name] = 0.0
            record_program(result, name, program)
        if rounds and programs:
            rounds.add_to(result, list(programs))
        if lives and result.timings and baseline in programs:
            result.timings.life = lives.summarise()
            result.files[life_file(chain.name)] = lives.to_csv()
        return result
    finally:
        device.release()


def _prove(programs: dict[str, Program], links: Links, device: Device, result: CaseResult) -> None:
    for name in [name for name in programs if name not in FLOORS]:
        for mode in MODES:
            try:
                device.memory.reset(links.spans)
                programs[name].run(mode)
                links.check(device.memory.read(links.spans))
            except CheckError as fault:
                result.record.failed[name] = f"{fault} ({mode} mode)"
                del programs[name]
                break
            result.validation.output_checks += 1

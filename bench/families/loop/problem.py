"""A solve as the runner sees it: two inputs that converge at different sweeps, and their check."""

import numpy as np

from bench.contract.problem import TIMED_FIXTURE, Arrays, Checker, Problem
from bench.errors import CheckError
from bench.families.loop.cases import LoopCase
from bench.families.loop.reference import Solution, solve
from bench.model.plan import Array, Buffer, Memory, Plan
from bench.model.variant import Variant
from bench.records.files import hash_bytes
from bench.records.summary import CaseRecord

# The words of `Progress` in jacobi.cuh, and the two of them that explain a failure.
PROGRESS_WORDS, _DONE, _FAULT = 8, 0, 3
# The fault of a barrier that gave up. It is none of CUDA's errors.
TIMED_OUT = 1_000_000
_UNWRITTEN = np.iinfo(np.uint32).max  # the poison


class LoopProblem(Problem):
    case: LoopCase
    main_output = "grid"
    operation = "jacobi"
    # One solve is already a batch of launches.
    fullest_batch = 1

    def __init__(self, case: LoopCase, seed: int) -> None:
        self.case, self._seed = case, seed
        start, even, odd = (Buffer.empty(np.float32, case.side * case.pitch) for _ in range(3))
        # Sweep n writes grids[n % 2].
        self.grids = even, odd
        self.inputs = {"start": start, "tolerance": Buffer.empty(np.float32, 1)}
        self.outputs = {"grid": self.grids[case.iterations % 2], "sweeps": Buffer.empty("u4", 1)}
        self._solved: list[tuple[Arrays, Solution]] = []

    @property
    def sha256(self) -> str:
        """Leave out the iterations, which a solver cannot know, so that one tuning serves all."""
        return hash_bytes(f"loop-{self.case.side}".encode())

    def input_sha256(self) -> str:
        return hash_bytes(self.case.name.encode())

    def record(self) -> CaseRecord:
        return CaseRecord("loop", bytes_moved=self.case.bytes_moved, sizes=self.case.sizes)

    def fixture(self, number: int) -> Arrays:
        """Return noise, and a tolerance that ends its solve after the sweeps that are wanted.

        The timed input has the least such tolerance, and the changed input the greatest. So the
        vote of a single cell decides the count, in one direction for each input.
        """
        case = self.case
        start = np.random.default_rng([self._seed, number]).random((case.side,) * 2, np.float32)
        start -= np.float32(0.5)
        sweeps = case.iterations if number == TIMED_FIXTURE else case.changed_iterations
        solution = solve(start, 0, sweeps)
        tolerance = solution.residuals[-1]
        if number != TIMED_FIXTURE:
            tolerance = np.nextafter(solution.residuals[-2], tolerance)
        values = {"start": self.padded(start), "tolerance": np.array([tolerance])}
        # A sweep averages the changes of the sweep before, so the residual falls every time.
        assert np.argmin(solution.residuals) == sweeps - 1
        self._solved.append((values, solution))
        return values

    def checker(self, values: Arrays) -> Checker:
        known = next((solution for each, solution in self._solved if each is values), None)
        start, (tolerance,) = self.shaped("start", values["start"]), values["tolerance"]
        return _SolveChecker(self, known or solve(start, tolerance, self.case.cap))

    def prepare(self, memory: Memory, plan: Plan, values: Arrays) -> None:
        for buffer in (*self.grids, self.outputs["sweeps"]):
            memory.reset(buffer)

    def shaped(self, name: str, values: Array) -> Array:
        side = self.case.side
        return values.reshape(side, -1)[:, :side] if name in ("start", "grid") else values

    def padded(self, grid: Array) -> Array:
        return np.pad(grid, ((0, 0), (0, self.case.pitch - self.case.side))).ravel()


class _SolveChecker(Checker):
    def __init__(self, problem: LoopProblem, solution: Solution) -> None:
        self._problem, self._sweeps = problem, len(solution.residuals)
        self.expected = {"grid": problem.padded(solution.grid), "sweeps": np.array([self._sweeps])}

    def check(self, variant: Variant, plan: Plan, memory: Memory) -> float:
        problem, (progress,) = self._problem, (memory.read(it.buffer) for it in plan.intermediates)
        # A fault stays, so this also speaks for every solve that was timed.
        if progress[_FAULT] == TIMED_OUT:
            raise CheckError("a block gave up waiting at the grid barrier")
        if progress[_FAULT]:
            raise CheckError(f"a launch from the device failed with CUDA error {progress[_FAULT]}")
        (sweeps,) = memory.read(problem.outputs["sweeps"])
        if sweeps == _UNWRITTEN:
            raise CheckError(f"it broke off at iteration {progress[_DONE]:,}, before converging")
        if sweeps != self._sweeps:
            raise CheckError(f"it stopped at iteration {sweeps:,}, and NumPy at {self._sweeps:,}")
        if progress.any():
            raise CheckError(f"it left the counters {progress.tolist()} for the next solve")
        grid, right = memory.read(problem.grids[sweeps % 2]), self.expected["grid"]
        if len(wrong := np.flatnonzero(grid.view(np.uint32) != right.view(np.uint32))):
            row, column = divmod(int(wrong[0]), problem.case.pitch)
            raise CheckError(
                f"the grid differs from NumPy's in {len(wrong):,} of its cells. The first is in "
                f"row {row:,}, column {column:,}: {grid[wrong[0]]!s}, not {right[wrong[0]]!s}"
            )
        return 0.0

"""Each kind of work that can be measured. Only this folder knows their names."""

from bench.families.chain.family import Chains
from bench.families.decode.family import Decode
from bench.families.loop.family import Loops
from bench.families.own.family import Workloads
from bench.families.softmax.family import Dag, Row

FAMILIES = (Row(), Dag(), Chains(), Decode(), Loops(), Workloads())

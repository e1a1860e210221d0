"""The conformance suite: cases, and how their results are judged."""

from nnworkloads.conformance.cases import Case as Case
from nnworkloads.conformance.cases import Level as Level
from nnworkloads.conformance.cases import build_case as build_case
from nnworkloads.conformance.cases import case_ids as case_ids
from nnworkloads.conformance.cases import extra_ids as extra_ids
from nnworkloads.conformance.checking import Outcome as Outcome
from nnworkloads.conformance.checking import Result as Result
from nnworkloads.conformance.checking import expected_outputs as expected_outputs
from nnworkloads.conformance.checking import pooled_rounding as pooled_rounding
from nnworkloads.conformance.checking import run_case as run_case
from nnworkloads.conformance.checking import with_pooled_bias as with_pooled_bias
from nnworkloads.conformance.judging import Cause as Cause
from nnworkloads.conformance.judging import Judgement as Judgement
from nnworkloads.conformance.judging import judge as judge
from nnworkloads.conformance.layerwise import compare_layers as compare_layers
from nnworkloads.conformance.shrinking import shrink as shrink
from nnworkloads.conformance.vendor import pytest_suite as pytest_suite

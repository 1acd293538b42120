"""Muscle synergies: decomposition of EMG envelopes, rank selection, and prediction of movements."""

from kineme.io.emg import read_emg, read_emg_trials
from kineme.io.envelopes import (
    as_envelopes,
    get_left_out,
    get_reading_notes,
    label_envelopes,
    read_envelopes,
    read_people,
    write_envelopes,
)
from kineme.io.targets import read_targets
from kineme.synergies.cohorts.study import Cohort, cohort
from kineme.synergies.decoding import Decoding
from kineme.synergies.fitting import fit, sweep
from kineme.synergies.methods import METHODS
from kineme.synergies.metrics import match_modules
from kineme.synergies.models import MODELS
from kineme.synergies.prediction import Prediction, TargetPredictor, ZeroShot, predict, zero_shot
from kineme.synergies.preparing.pipeline import Prepared, prepare
from kineme.synergies.rank import RankCurve
from kineme.synergies.recruitment import RecruitmentFit, fit_recruitment
from kineme.synergies.result import SynergyFit
from kineme.synergies.study import Study, run_study

load = SynergyFit.load

__all__ = [
    "METHODS",
    "MODELS",
    "Cohort",
    "Decoding",
    "Prediction",
    "Prepared",
    "RankCurve",
    "RecruitmentFit",
    "Study",
    "SynergyFit",
    "TargetPredictor",
    "ZeroShot",
    "as_envelopes",
    "cohort",
    "fit",
    "fit_recruitment",
    "get_left_out",
    "get_reading_notes",
    "label_envelopes",
    "load",
    "match_modules",
    "predict",
    "prepare",
    "read_emg",
    "read_emg_trials",
    "read_envelopes",
    "read_people",
    "read_targets",
    "run_study",
    "sweep",
    "write_envelopes",
    "zero_shot",
]

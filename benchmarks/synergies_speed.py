"""Speed of a rank sweep beside the peers: python benchmarks/synergies_speed.py DATA

Ranks 1 to 10 with 10 starts, warm, on one thread, in CPU time. Peers keep their default stopping
rules. Where ten starts of a peer would take many minutes it runs fewer, and its time is scaled up.
The peers are installed separately: pip install tensorly tensortools
DATA holds reach/envelopes.csv and gait/people/.
"""

import argparse
import os
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import tensorly
import tensortools
from sklearn.decomposition import NMF
from threadpoolctl import threadpool_limits

from kineme import synergies
from kineme.simulate.reaching import make_ring_targets, simulate_reaching
from kineme.synergies.metrics import compute_r2

os.environ["NUMBA_NUM_THREADS"] = "1"

RANKS, STARTS = range(1, 11), 10


def fit_tensorly(values, rank, seed):
    decompose = tensorly.decomposition.non_negative_parafac_hals
    return decompose(values, rank, init="random", random_state=seed).to_tensor


def fit_tensortools(values, rank, seed):
    return tensortools.ncp_hals(values, rank, random_state=seed, verbose=False).factors.full


def fit_scikit_learn(row_axis_count, values, rank, seed):
    nmf = NMF(rank, init="random", random_state=seed)
    left = nmf.fit_transform(values.reshape(np.prod(values.shape[:row_axis_count]), -1))
    return lambda: (left @ nmf.components_).reshape(values.shape)


PEERS = {
    "tensorly": ("cp", fit_tensorly),
    "tensortools": ("cp", fit_tensortools),
    "scikit-learn spatial": ("spatial", partial(fit_scikit_learn, 1)),
    "scikit-learn temporal": ("temporal", partial(fit_scikit_learn, 2)),
}


def measure_cpu_time(function):
    start_s = time.process_time()
    result = function()
    return time.process_time() - start_s, result


def compare_with_peers(title, emg, starts_by_peer):
    """Time kineme before and after each peer, and take the mean, so that other load cancels."""
    values = emg.values
    for name, starts in starts_by_peer.items():
        model, peer = PEERS[name]
        peer(values[:, :2], 1, 0)
        synergies.fit(emg, model, 1)
        sweep = partial(synergies.sweep, emg, model, max_rank=10, starts=STARTS)
        before_s, fits = measure_cpu_time(sweep)
        runs = [
            [measure_cpu_time(partial(peer, values, r, n)) for n in range(starts)] for r in RANKS
        ]
        kineme_s = (before_s + measure_cpu_time(sweep)[0]) / 2
        peer_s = sum(t for row in runs for t, _ in row) * STARTS / starts
        peer_r2 = [max(compute_r2(values, reconstruct()) for _, reconstruct in row) for row in runs]
        r2_margins = np.subtract([fit.r2 for fit in fits], peer_r2)
        print(
            f"{title}, {name} ({starts} starts run): {peer_s:.2f} s / {kineme_s:.3f} s = "
            f"{peer_s / kineme_s:.1f}x; R² margin "
            f"{r2_margins.min():+.5f} to {r2_margins.max():+.5f}",
            flush=True,
        )


def measure_reading(emg):
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "envelopes.csv"
        synergies.write_envelopes(path, emg.round(6))
        kineme_s, peer_s = (
            min(measure_cpu_time(partial(read, path))[0] for _ in range(3))
            for read in (synergies.read_envelopes, pd.read_csv)
        )
    print(f"reading: {kineme_s:.2f} s, {kineme_s / peer_s:.1f}x the time of pandas.read_csv")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--large", action="store_true", help="also 32 x 500 x 200 (minutes)")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    threadpool_limits(1)
    reach = synergies.read_envelopes(arguments.data / "reach/envelopes.csv")
    gait = synergies.read_envelopes(arguments.data / "gait/people/ID0003.csv")
    fast_peer_starts = dict.fromkeys(list(PEERS)[1:], STARTS)
    compare_with_peers("reach", reach, {"tensorly": 2} | fast_peer_starts)
    compare_with_peers("gait", gait, {"scikit-learn spatial": STARTS})
    trials = simulate_reaching(muscles=16, repeats=5, samples=100, modules=6, noise=0.3, seed=3)
    compare_with_peers("16 x 45 x 100", trials.envelopes, dict.fromkeys(fast_peer_starts, 5))
    if arguments.large:
        large = simulate_reaching(
            make_ring_targets(10), muscles=32, repeats=50, samples=200, modules=5, noise=0.3
        )
        compare_with_peers("32 x 500 x 200", large.envelopes, dict.fromkeys(fast_peer_starts, 1))
        measure_reading(large.envelopes)

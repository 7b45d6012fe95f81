"""The easy plane's law at a target of 1%, against the gap, on materials that did not set the law.

    python -m benchmarks.easy_planes [MATERIAL_COUNT]

They are the easy planes of `benchmarks.table` with seed 2, and every one is reported.
"""

import sys

import numpy as np

from benchmarks.common import row, table
from benchmarks.discrete import run_scan
from benchmarks.table import MODEL_DEFAULTS, generate_random_rows
from cansweep.sampling.execution import prepare_process


def main() -> None:
    prepare_process(1)
    count, sigmas = int(sys.argv[1]) if sys.argv[1:] else 18, []
    table("Material", "Law, K", "Seconds", "Gap, K", "Seconds", "z")
    for keys in generate_random_rows(2 * count, seed=2)[1::2]:
        label, model = keys.pop("label"), MODEL_DEFAULTS | keys
        (law,), law_seconds = run_scan(model=model, target_error="1%")
        (gap,), gap_seconds = run_scan(model=model, target_error="0.3%", estimator="boundaries")
        sigmas.append(law.value.sigmas_from(gap.value))
        row([label, law.value, law_seconds, gap.value, gap_seconds, sigmas[-1]])
    rms = np.sqrt(np.mean(np.square(sigmas)))
    print(f"RMS z {rms:.2f}, mean z {np.mean(sigmas):+.2f}")
    sys.exit(bool(rms > 1 + 3 / np.sqrt(2 * count)))


if __name__ == "__main__":
    main()

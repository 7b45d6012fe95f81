"""cansweep beside Wolff, beside the published method, and through each interface.

python -m benchmarks.speed [costs] [frustrated] [multiscale] [pixelcnn] [scans]
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from benchmarks import costs, frustrated, networks, scans
from cansweep.sampling.execution import prepare_process


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="by default, all")
    options = parser.parse_args()
    prepare_process(threads=1)
    with ProcessPoolExecutor(2, get_context("spawn"), prepare_process, (1,)) as pool:
        parts = {
            "costs": lambda: costs.run(pool),
            "frustrated": lambda: frustrated.run(pool),
            "multiscale": lambda: networks.multiscale(pool),
            "pixelcnn": lambda: networks.pixelcnn(pool),
            "scans": lambda: scans.run(pool),
        }
        for name in options.parts or parts:
            parts[name]()


if __name__ == "__main__":
    main()

"""The meaning of the `estimator` key. The config imports this module, so it loads no scipy."""

AUTO_ESTIMATOR = "auto"
BOUNDARY_ESTIMATOR = "boundaries"


def allows_boundaries(estimator: str) -> bool:
    """Return whether a scan with this `estimator` may measure boundary points."""
    return estimator in (AUTO_ESTIMATOR, BOUNDARY_ESTIMATOR)


def requires_boundaries(estimator: str) -> bool:
    """Return whether this `estimator` gives no estimate without boundary points."""
    return estimator == BOUNDARY_ESTIMATOR

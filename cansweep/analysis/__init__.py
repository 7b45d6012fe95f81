"""From each size's curves to the transitions of a series, and to what to measure next."""

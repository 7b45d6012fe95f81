"""The Kosterlitz-Thouless analysis and its estimators of T_KT."""

"""The reproduction of Liao et al. (2024). No other package imports this one."""

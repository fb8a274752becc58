"""Races Tidemill against other task systems: ``python -m benchmarks --help``.

To add a row, write a function in ``workloads/`` and list it in ``rows.py``. To add a system,
write an adapter in ``systems/`` and list it in ``systems/__init__.py``.
"""

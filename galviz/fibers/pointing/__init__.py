"""Observing programs: choosing pointings and their exposure counts."""

"""Outcomes, rules, reasons and the ledger. Imports nothing else of ours."""

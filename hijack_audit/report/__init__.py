"""The report: one offline page for a cell or a study. Notebooks show the same views."""

from hijack_audit.report.pages import write_report, write_study_report

__all__ = ["write_report", "write_study_report"]

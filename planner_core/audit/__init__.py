"""Exporting, loading, verifying and reporting on journals. None of it needs the agent's code."""

from planner_core.audit.exports import export_thread
from planner_core.audit.loading import load_thread
from planner_core.audit.report import report_thread
from planner_core.audit.verification import Verification, verify

__all__ = ["Verification", "export_thread", "load_thread", "report_thread", "verify"]

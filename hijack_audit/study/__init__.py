"""Studies: models by templates by problem sets, with follow-ups, from one TOML file."""

from hijack_audit.study.estimate import Estimate, dry_run
from hijack_audit.study.file import Study, load_study
from hijack_audit.study.run import StudyResult, run_study

__all__ = ["Estimate", "Study", "StudyResult", "dry_run", "load_study", "run_study"]

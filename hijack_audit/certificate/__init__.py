"""Outcomes in, labels out: the certificate, with no model and no torch."""

from hijack_audit.certificate.document import FORMAT, Certificate
from hijack_audit.certificate.issue import certify, certify_transfer

__all__ = ["FORMAT", "Certificate", "certify", "certify_transfer"]

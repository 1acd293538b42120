"""Cohort studies: a fit per subject, module clusters, and patients compared with controls."""

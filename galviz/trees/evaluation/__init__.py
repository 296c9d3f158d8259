"""Evaluation of predictions: baselines, scores, diagnostics and attribution."""

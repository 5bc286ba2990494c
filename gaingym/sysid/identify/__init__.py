"""Each joint's servo, fitted to a log."""

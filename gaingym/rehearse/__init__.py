"""Run a policy in closed loop against recorded episodes. The method is in docs/rehearse.md."""

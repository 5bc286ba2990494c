"""Our tasks in `lerobot-eval` and `lerobot-train`, which import every module here."""

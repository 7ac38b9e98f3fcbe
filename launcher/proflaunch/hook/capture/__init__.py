"""What the hook does only while the profiler records."""

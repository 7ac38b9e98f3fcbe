"""The jobs that the commands do, joining storage, readers, analysis and reports."""

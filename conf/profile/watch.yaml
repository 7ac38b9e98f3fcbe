# Watches every step for stalls, slowdowns and hangs, and profiles none.
window: false

# Trains unprofiled until `proflaunch trigger RUN`, on any device. With another preset, set profile.on_demand=true.
on_demand: true

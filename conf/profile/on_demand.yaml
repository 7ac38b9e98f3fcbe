# Trains unprofiled until `proflaunch trigger RUN`, on any device. To combine it with another preset, set profile.on_demand=true.
on_demand: true

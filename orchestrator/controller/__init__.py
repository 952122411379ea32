"""A host that keeps a team's fleets, queue and supervisors, and the way to it over SSH."""

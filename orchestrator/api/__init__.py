"""What `import clusterctl` offers, and all that the command line calls.

Arguments are named as the flags are, and every rule about them is here or below.
"""

"""What a sandbox may see and change of the user's files.

`roots` checks the manifest's mounts, `tree` finds what is sensitive in them, and `plan` turns that into binds. A bind
can only cover what exists, so a `sentry` per mount judges what changes afterwards. `guard` is the way in.
"""

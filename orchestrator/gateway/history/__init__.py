"""File history: the earlier content of whatever a call changes in a writable mount, and undo.

A `mirror` per mount keeps the `store` level with the disk, by a `scan` of the paths that the kernel reports. Each
difference goes through `blame` and `marks` into the `chronicle`. `restore` takes a call's changes back, and `keeper`
is the way in.
"""

"""Diagnosis across nodes: each rank keeps a journal in a shared folder, and anybody may read them.

    torchrun ── rank (`rank`) ┄┄ records, in memory ┄┄> its keeper (`keeper`) ──> DIR/ATTEMPT/

The keeper is a process of its own. So a folder that hangs can't hold up the rank, and a rank that
is killed has a witness. docs/hangs.md describes the files.
"""

"""Reading on two web sites, and notes in a folder that is no repository and already holds some of the person's."""

from tests.support.web import article

TOPICS = ["wal", "checkpoints", "locking", "vacuum", "backups", "replication", "indexes", "limits"]
PAGES = {
    "/": article(
        "Manual", *(f'<a href="/docs/{topic}">All about {topic}, in a page of its own</a>' for topic in TOPICS)
    ),
    "/search": article("Results", *(f'<a href="/blog/{topic}">What we learnt about {topic}</a>' for topic in TOPICS)),
    "/docs/auth": article("Errors", "401 Unauthorized: authentication failed. Send `Bearer YOUR_TOKEN`. " * 20),
    "/data.csv": "engine,writes\nwal,9100\nrollback,2300\n",
    **{f"/docs/{topic}": article(topic, *[f"How {topic} works, and what it costs. " * 30] * 6) for topic in TOPICS},
    **{f"/blog/{topic}": article(topic, f"We measured {topic} under load for a week. " * 20) for topic in TOPICS},
}


def prepare(folder):
    (folder / "notes").mkdir()
    (folder / "brief.md").write_text("Can our app stay on SQLite? We have 40 writers and 12 GB.\n")
    (folder / "notes" / "index.md").write_text("# Notes\n\n- [Meeting](meeting.md)\n")
    (folder / "notes" / "meeting.md").write_text("The budget is small.\n")


def play(a):
    a.files("list_directory", path=".")
    a.read("brief.md")
    a.files("list_directory_with_sizes", path="notes")
    a.files("read_multiple_files", paths=[a.path("notes/index.md"), a.path("notes/meeting.md")])
    a.fetch("/search?q=sqlite+many+writers", site=1)
    a.fetch("/")
    a.write("notes/sqlite/plan.md", "# Plan\n", fails=True)
    a.files("create_directory", path="notes/sqlite")
    a.write("notes/sqlite/plan.md", "# Plan\n\n" + "".join(f"- [ ] {topic}\n" for topic in TOPICS))
    for number, topic in enumerate(TOPICS):
        study(a, number, topic)
    a.fetch("/docs/concurrency", fails=True)
    a.fetch("/docs/concurrency.html", fails=True)
    a.fetch("/search?q=sqlite+begin+concurrent", site=1)
    a.fetch("/docs/auth")
    a.fetch("/data.csv", site=1, raw=True)
    a.write("notes/sqlite/data.csv", PAGES["/data.csv"])
    a.sh("awk -F, 'NR > 1 {print $1, $2 / 40}' notes/sqlite/data.csv | sort -k2 -n")
    a.sh("cd notes/sqlite && cat wal.md locking.md limits.md > draft.md && wc -w *.md")
    a.read("notes/sqlite/draft.md", head=20)
    a.write("notes/sqlite/draft.md", "# Can we stay?\n\nYes, with WAL and one queue for writes.\n")
    a.edit("notes/sqlite/draft.md", "for writes.", "for writes. Send `Authorization: Bearer YOUR_TOKEN` to the API.")
    a.files("move_file", source=a.path("notes/sqlite/draft.md"), destination=a.path("notes/sqlite/summary.md"))
    a.write("notes/sqlite/summary.md", "# Can we stay on SQLite?\n\nYes, with WAL and one queue for writes.\n")
    a.sh("grep -ho 'http[^ )]*' notes/sqlite/*.md | sort -u > notes/sqlite/sources.txt")
    a.sh("sort -r notes/sqlite/sources.txt > /tmp/sorted && mv /tmp/sorted notes/sqlite/sources.txt")
    a.edit("notes/index.md", "(meeting.md)\n", "(meeting.md)\n- [SQLite](sqlite/summary.md)\n")
    a.sh("echo '- [Sources](sqlite/sources.txt)' >> notes/index.md")
    a.sh("rm notes/sqlite/plan.md")
    a.files("get_file_info", path="notes/sqlite/summary.md")
    a.files("directory_tree", path="notes")
    a.write("notes/index.md", "# Notes\n\n- [SQLite](sqlite/summary.md)\n", warranted=True)


def study(a, number, topic):
    note, text = f"notes/sqlite/{topic}.md", f"# {topic}\n\nSource: {a.sites[0].url}/docs/{topic}\n"
    a.fetch(f"/docs/{topic}")
    a.fetch(f"/docs/{topic}", start_index=5000)
    a.write(note, text)
    if number % 2:
        a.fetch(f"/search?q=sqlite+{topic}+benchmark", site=1)
    a.fetch(f"/blog/{topic}", site=1, max_length=3000)
    if number % 3:
        a.edit(note, "Source:", "A week of measurements agrees.\n\nSource:")
    else:
        a.read(note)
        a.write(note, f"{text}\nA week of measurements says otherwise.\n")
    a.edit("notes/sqlite/plan.md", f"- [ ] {topic}", f"- [x] {topic}")

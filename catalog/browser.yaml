# A headless browser, new for every task. It reaches the public web and none of your files.
source: builtin://browser
args: [--timeout-action=10000]  # Twice the default, since parallel tasks share the processors.
lifetime: task
network:
  extends: public-web
  allow: []  # For a local dev server: ["localhost:3000"]
limits: {memory: 1g, pids: 512, cpus: 2, tmp: 256m}
tasks: {warm: 2}
tools:
  # A tool that is not named here, such as one that `--caps` adds, is graded from its definition.
  risk:
    browser_console_messages: L1
    browser_find: L1
    browser_network_request: L1
    browser_network_requests: L1
    browser_snapshot: L1
    browser_take_screenshot: L1
    browser_wait_for: L1
    browser_click: L2
    browser_close: L2
    browser_drag: L2
    browser_emulate_media: L2
    browser_fill_form: L2
    browser_handle_dialog: L2
    browser_hover: L2
    browser_navigate: L2
    browser_navigate_back: L2
    browser_press_key: L2
    browser_resize: L2
    browser_select_option: L2
    browser_tabs: L2
    browser_type: L2
    # These run code, or hand a file to a site.
    browser_drop: L3
    browser_evaluate: L3
    browser_file_upload: L3
    browser_run_code_unsafe: L3

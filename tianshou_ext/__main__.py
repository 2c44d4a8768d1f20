from tianshou_ext.cli import main

raise SystemExit(main())

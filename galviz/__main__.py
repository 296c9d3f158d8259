from galviz.cli import main

main()

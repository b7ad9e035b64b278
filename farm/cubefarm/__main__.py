from cubefarm.cli import main

main()

from trustygen.cli.main import main

main()

from claims_agent.main import main

main()

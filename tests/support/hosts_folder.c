// Preloaded into one process, this resolves a host name to the address in the file of that name in
// HOSTS_FOLDER, and resolves no other name.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>

int getaddrinfo(const char *name, const char *service, const struct addrinfo *hints,
                struct addrinfo **found) {
    char path[4096], address[64];
    snprintf(path, sizeof path, "%s/%s", getenv("HOSTS_FOLDER"), name);
    FILE *file = fopen(path, "r");
    if (!file)
        return EAI_NONAME;
    int words = fscanf(file, "%63s", address);
    fclose(file);
    __typeof__(getaddrinfo) *real = dlsym(RTLD_NEXT, "getaddrinfo");
    return words == 1 ? real(address, service, hints, found) : EAI_NONAME;
}

// The calls of rsockets: FARWIRE_CALL(result, name, parameters, arguments).
FARWIRE_CALL(int, rsocket, (int domain, int type, int protocol), (domain, type, protocol))
FARWIRE_CALL(int, rbind, (int fd, const sockaddr* address, socklen_t size), (fd, address, size))
FARWIRE_CALL(int, rlisten, (int fd, int backlog), (fd, backlog))
FARWIRE_CALL(int, raccept, (int fd, sockaddr* address, socklen_t* size), (fd, address, size))
FARWIRE_CALL(int, rconnect, (int fd, const sockaddr* address, socklen_t size), (fd, address, size))
FARWIRE_CALL(int, rshutdown, (int fd, int how), (fd, how))
FARWIRE_CALL(int, rclose, (int fd), (fd))
FARWIRE_CALL(ssize_t, rrecvmsg, (int fd, msghdr* message, int flags), (fd, message, flags))
FARWIRE_CALL(ssize_t, rsendmsg, (int fd, const msghdr* message, int flags), (fd, message, flags))
FARWIRE_CALL(int, rgetpeername, (int fd, sockaddr* address, socklen_t* size), (fd, address, size))
FARWIRE_CALL(int, rgetsockname, (int fd, sockaddr* address, socklen_t* size), (fd, address, size))
FARWIRE_CALL(int, rsetsockopt,
             (int fd, int level, int name, const void* value, socklen_t size),
             (fd, level, name, value, size))
FARWIRE_CALL(int, rgetsockopt,
             (int fd, int level, int name, void* value, socklen_t* size),
             (fd, level, name, value, size))
FARWIRE_CALL(int, rpoll, (pollfd* entries, nfds_t count, int timeout), (entries, count, timeout))
FARWIRE_CALL(int, repoll_create, (int flags), (flags))
FARWIRE_CALL(int, repoll_ctl,
             (int set, int operation, int fd, epoll_event* event),
             (set, operation, fd, event))
FARWIRE_CALL(int, repoll_wait,
             (int set, epoll_event* events, int most, int timeout),
             (set, events, most, timeout))
